"""One real pytest run that feeds every report."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.results import write_capture

TEST = """
import pytest

@pytest.mark.npu_profile
@pytest.mark.parametrize("case", ["<b>&"])
def test_step(npu_profile, case):
    npu_profile.load("PROF_000001_20260101000000000_A", steps=10)
"""


def test_a_regression_reaches_the_terminal_every_file_junit_and_github(pytester, monkeypatch):
    pytester.makepyfile(test_model=TEST)
    write_capture(pytester.path, 1000)
    pytester.runpytest_subprocess("--npuprof-update").assert_outcomes(passed=1)

    write_capture(pytester.path, 2000)
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(pytester.path))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(pytester.path / "summary"))
    reports = [f"--npuprof-report=out/r.{suffix}" for suffix in ("json", "html", "md", "csv")]
    run = pytester.runpytest_subprocess("--npuprof", "--junitxml=junit.xml", *reports)

    run.assert_outcomes(failed=1)
    run.stdout.fnmatch_lines(["regressed: device_time +76.9%, led by MatMul", "Plot: *_operators.png", "1 regressed"])
    run.stderr.fnmatch_lines(["::error file=test_model.py,line=*::regressed: device_time +76.9%25*"])
    (test,) = json.loads(Path("out/r.json").read_bytes())["tests"]
    assert all(Path(plot).read_bytes().startswith(b"\x89PNG") for plot in test["plots"])
    assert all("MatMul" in Path(f"out/r.{suffix}").read_text("utf-8") for suffix in ("html", "md", "csv"))
    assert Path("summary").read_text("utf-8").strip() == Path("out/r.md").read_text("utf-8").strip()
    found = {node.get("name"): node.get("value") for node in ElementTree.parse("junit.xml").iter("property")}
    assert found["npuprof.verdict"] == "regressed"
    assert float(found["npuprof.device_time_us"]) == pytest.approx(2300)
