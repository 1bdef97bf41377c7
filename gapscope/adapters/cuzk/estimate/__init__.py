"""The estimate: how each measured phase divides into kernels, uploads and host work."""
