"""The real MindSpore from PyPI, unmodified, on the CPU."""

import pytest

from support.framework_runs import require


@pytest.fixture(autouse=True)
def _mindspore():
    require("mindspore")
