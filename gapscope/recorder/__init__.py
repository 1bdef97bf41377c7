"""`gapscope record`: running any CUDA program with its kernels and copies recorded.

The reference prover records itself with the same library, through `in_process`.

The package speaks to the analyser only through the files that it writes.
It needs only the standard library.
"""
