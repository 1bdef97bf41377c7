"""Pulling a log from files, the journal or a container, and keeping its saved copy."""
