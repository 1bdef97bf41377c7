"""What differs from cuzk in the logs of gapscope's reference prover."""
