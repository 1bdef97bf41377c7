"""A make-believe cuzk daemon: it writes logs in any dialect, and remembers what really happened.

It shares no code with gapscope, so tests can hold the stitcher and the attribution to its record.
"""

from tests.daemon.config import DIALECTS, EPOCH, Config, Job, porep_jobs
from tests.daemon.engine import Daemon

__all__ = ["DIALECTS", "EPOCH", "Config", "Daemon", "Job", "porep_jobs", "simulate"]


def simulate(**settings):
    return Daemon(Config(**settings))
