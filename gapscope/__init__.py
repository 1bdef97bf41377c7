"""Find out where a GPU prover's time went, from its log alone.

The names in `__all__` are the whole public interface. Every sub-module is private.
"""

from gapscope.app.api import Diagnosis, load, load_fleet
from gapscope.util.errors import GapscopeError

__version__ = "0.1.0"
__all__ = ["Diagnosis", "GapscopeError", "__version__", "load", "load_fleet"]
