"""Lines to events: one typed table for each kind of line in a prover's log."""
