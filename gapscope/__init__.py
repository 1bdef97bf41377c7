"""Find out where a GPU prover's time went, from its log alone.

The names in `__all__` are the whole public interface. Every sub-module is private.
"""

from gapscope.app.api import Diagnosis, load, load_fleet
from gapscope.app.compare_api import Comparison, compare
from gapscope.util.errors import GapscopeError

__version__ = "0.2.0"
__all__ = ["Comparison", "Diagnosis", "GapscopeError", "__version__", "compare", "load", "load_fleet"]
