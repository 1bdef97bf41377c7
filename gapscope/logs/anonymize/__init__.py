"""Stand-ins for the names in a log. They go in before any analysis, so no output can have a real one."""
