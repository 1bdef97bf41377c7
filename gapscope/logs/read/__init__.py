"""Bytes to lines: find the files, undo compression and wrappers, and hand on blocks of whole lines."""
