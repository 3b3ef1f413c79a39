"""The checks in on_device/ need the device, which is process-wide, and so get a pytest of their own."""

from importlib.util import find_spec
from pathlib import Path

import pytest

from support.simulated import needs_torch, run_pytest

pytestmark = needs_torch
CHECKS = Path(__file__).with_name("on_device")


def assert_all_pass(scratch, *files):
    session = run_pytest(CHECKS, "--npuprof-against=none", *files, scratch=scratch)
    assert session.status == 0, session.output
    assert "skipped" not in session.output


def test_device_lowering_and_timeline(tmp_path):
    assert_all_pass(tmp_path, *sorted(p.name for p in CHECKS.glob("check_*.py") if p.name != "check_models.py"))


@pytest.mark.slow
@pytest.mark.skipif(find_spec("transformers") is None, reason="transformers is not installed")
def test_hugging_face_models(tmp_path):
    assert_all_pass(tmp_path, "check_models.py")
