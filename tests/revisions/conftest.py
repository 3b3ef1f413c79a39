import pytest

from support.repository import Repository


@pytest.fixture
def repository(tmp_path, monkeypatch):
    return Repository(tmp_path, monkeypatch)


@pytest.fixture
def src_repository(tmp_path, monkeypatch):
    """Its package lies under src/, where only an installation makes it importable."""
    return Repository(tmp_path, monkeypatch, source="src")
