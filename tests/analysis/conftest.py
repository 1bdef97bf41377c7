import pytest

from gapscope.adapters.cuzk.adapter import CuzkAdapter
from tests.helpers import shared_logs  # noqa: F401


@pytest.fixture(autouse=True)
def no_replays(request, monkeypatch):
    """Ranking the changes costs more than all the rest, so only tests that ask for `replays` do it."""
    if "replays" not in request.fixturenames:
        monkeypatch.setattr(CuzkAdapter, "advise", lambda *_: None)


@pytest.fixture
def replays():
    """See `no_replays`."""
