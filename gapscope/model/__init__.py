"""The data that the stages hand on: a Run in, a Result out. Nothing here knows a particular prover."""
