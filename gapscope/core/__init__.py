"""What every stage shares. Nothing here knows a particular prover."""
