"""Find out where a GPU prover's time went, from its log alone."""

from gapscope.errors import GapscopeError

__version__ = "0.1.0"
__all__ = ["GapscopeError", "__version__"]
