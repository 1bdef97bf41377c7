"""Any CUDA program, known only by a trace of its kernels and copies."""
