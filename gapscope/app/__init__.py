"""The work behind the commands and the Python API."""
