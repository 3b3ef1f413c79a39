import pytest

from support.stored import GatedRepository


@pytest.fixture(autouse=True)
def _no_pull_request(monkeypatch, tmp_path):
    """Keep the pull request that these tests may run in, and any repository above them, out of their own."""
    for name in ("GITHUB_BASE_REF", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME", "CHANGE_TARGET", "CI_DEFAULT_BRANCH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))


@pytest.fixture
def repo(tmp_path):
    return GatedRepository(tmp_path)
