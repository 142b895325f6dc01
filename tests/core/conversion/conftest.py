import pytest

from support.frameworks import convert_in_process


@pytest.fixture
def in_process(monkeypatch):
    convert_in_process(monkeypatch)
