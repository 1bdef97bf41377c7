class GapscopeError(Exception):
    """A problem that the user can put right. The message is one line: the cause, then the remedy."""
