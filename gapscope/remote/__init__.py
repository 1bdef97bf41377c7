"""Pulling the daemon's log from another machine over SSH. Nothing is ever written there."""
