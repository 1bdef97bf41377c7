"""Plumbing that knows nothing of provers: files, text, times and columns."""
