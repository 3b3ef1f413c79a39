"""Attaching to a job that runs the real dynamic_profile."""

import json

import pytest

from support.cli import run_perfguard
from support.framework_runs import gate, running

JOB = """
import pathlib, time, torch, torch_npu
from torch_npu.profiler import dynamic_profile

pathlib.Path("ready").touch()
while True:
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
        assert gate(pytester, "--npuprof-update", "--npuprof-runs=2").result.ret == 0
        (pytester.path / "slower").touch()
        slower = gate(pytester, "--npuprof", "--npuprof-runs=2")
        shown = run_perfguard("attach", "--config-dir", watched, "--steps=2", "--rank=0", "--json")

    assert slower.verdicts == {"test_job": "regressed"}
    assert slower.figure("test_job", "device_time") == pytest.approx(800)
    assert "MatMulV2" in [finding["operator"] for finding in slower.tests["test_job"]["findings"]]
    assert [step["device_time_us"] for step in json.loads(shown.stdout)["steps"]] == [800, 800]
    assert json.loads(file.read_text()) == before
