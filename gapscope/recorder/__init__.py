"""`gapscope record`: running any CUDA program with its kernels and copies recorded.

It speaks to the analyser only through the files that it writes, and imports only the standard library.
"""
