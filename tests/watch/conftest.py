from math import inf

import pytest

from tests.daemon import Job
from tests.watch.following import TimedDaemon


@pytest.fixture(autouse=True)
def _no_bookmark_of_the_user(own_cache):
    pass


@pytest.fixture(scope="session")
def hung():
    """Six hours, in the first of which one of four GPUs hangs."""
    jobs = [Job(f"porep-1-{n}", 8, 600_000 * n) for n in range(36)]
    return TimedDaemon(
        gpus=4,
        workers=1,
        jobs=jobs,
        batch=lambda _, call: inf if (call.order, call.partition) == (5, 1) else 830,
    )
