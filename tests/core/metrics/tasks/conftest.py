import pytest

from fqtool.core.runtime.workers import WORKERS_VARIABLE


@pytest.fixture(autouse=True)
def one_worker(monkeypatch):
    """Threads only slow models this small."""
    monkeypatch.setenv(WORKERS_VARIABLE, "1")
