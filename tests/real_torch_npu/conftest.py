"""The real torch_npu.profiler from PyPI, over a stand-in for its compiled layer, the device and msprof."""

import os
from pathlib import Path

import pytest

from support.framework_runs import require
from support.standins import cann  # noqa: F401

collect_ignore = ["native"]


@pytest.fixture(autouse=True)
def _torch_npu(request, monkeypatch):
    require("torch_npu")
    request.getfixturevalue("cann")
    monkeypatch.setenv("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("native")), prepend=os.pathsep)
