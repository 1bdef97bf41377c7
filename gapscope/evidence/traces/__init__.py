"""Records of a GPU's kernels and copies: reading each tool's, and matching one to a run."""
