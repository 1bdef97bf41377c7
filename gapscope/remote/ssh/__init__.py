"""Connecting to a host as ssh would, and running a shell there."""
