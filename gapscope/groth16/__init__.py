"""The reference prover: Groth16 over BLS12-381, in a pipeline like cuzk's. Its keys are not secure.

It speaks to the analyser only through the files that it writes. `session` is the way in.
"""
