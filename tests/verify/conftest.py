import pytest

from bsha_cli.parallel import use_threads


@pytest.fixture(autouse=True)
def _one_thread():
    """The tests themselves run side by side."""
    with use_threads(1):
        yield
