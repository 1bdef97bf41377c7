import pytest


@pytest.fixture(autouse=True)
def _no_bookmark_of_the_user(own_cache):
    pass
