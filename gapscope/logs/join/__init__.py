"""Files to hosts and runs: order the files, drop what they repeat, and tell the daemons apart."""
