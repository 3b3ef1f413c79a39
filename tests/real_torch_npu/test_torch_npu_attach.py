"""Attaching to a job that runs the real dynamic_profile."""

import json
import sys

import pytest

from support.framework_runs import gate, running

JOB = """
import pathlib, time, torch, torch_npu
from torch_npu.profiler import dynamic_profile

pathlib.Path("ready").touch()
while not pathlib.Path("stop").exists():
    a = torch.ones(200, 200).npu()
    for _ in range(2 if pathlib.Path("slower").exists() else 1):
        a @ a
    time.sleep(0.02)
    dynamic_profile.step()
"""


def test_a_running_job_is_gated_and_gets_its_file_back(pytester):
    pytester.makepyfile(
        test_it="""
        import pytest

        @pytest.mark.npu_profile(steps=4, tolerance={"step_time": "900%"})
        def test_job(npu_profile):
            with npu_profile.attach(config_dir="watched"):
                pass
        """
    )
    watched = pytester.mkdir("watched")
    with running(pytester.makepyfile(job=JOB), PROF_CONFIG_PATH=str(watched), RANK="0"):
        file = watched / "profiler_config.json"
        before = json.loads(file.read_text())
        assert gate(pytester, "--npuprof-update", "--npuprof-runs=1").result.ret == 0
        (pytester.path / "slower").touch()
        slower = gate(pytester, "--npuprof", "--npuprof-runs=1")

    assert slower.verdicts == {"test_job": "regressed"}
    assert slower.figure("test_job", "device_time") == pytest.approx(800)
    assert "MatMulV2" in [finding["operator"] for finding in slower.tests["test_job"]["findings"]]
    assert json.loads(file.read_text()) == before


def test_the_command_takes_the_steps_and_ranks_chosen(pytester, monkeypatch):
    watched = pytester.mkdir("watched")
    monkeypatch.setenv("PROF_CONFIG_PATH", str(watched))  # As in the shell from which the job was started.
    with running(pytester.makepyfile(job=JOB), RANK="3"):
        options = ("--config-dir", watched, "--steps=2", "--rank=3", "--json")
        shown = pytester.run(sys.executable, "-m", "perfguard", "attach", *options)
    steps = json.loads(shown.stdout.str())["steps"]
    assert [(step["rank"], step["device_time_us"]) for step in steps] == [(3, 400)] * 2
    assert len(list(watched.glob("log/dp_*"))) == 1  # perfguard did not become a job itself.
