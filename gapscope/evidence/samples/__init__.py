"""nvidia-smi's samples against a Run: where they lie, whether they fit, and what they say."""
