"""nvidia-smi's samples against a Trace: where they lie, whether they fit, and what they say."""
