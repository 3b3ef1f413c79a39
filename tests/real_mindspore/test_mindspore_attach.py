"""Attaching to a job that runs the real DynamicProfilerMonitor."""

import json

from support.framework_runs import gate, running

JOB = """
import os, pathlib, sys, time, types, numpy, mindspore
from mindspore.profiler import DynamicProfilerMonitor

monitor = DynamicProfilerMonitor(cfg_path=sys.argv[1], poll_interval=1)
a = mindspore.Tensor(numpy.ones((384, 384), numpy.float32))
for step in range(1, 10**4):
    if os.path.exists("stop"):
        break
    pathlib.Path("step.new").write_text(str(step))
    os.replace("step.new", "ready")
    context = types.SimpleNamespace(original_args=lambda: types.SimpleNamespace(cur_step_num=step))
    if sys.argv[2] == "callback":
        monitor.step_begin(context)
    for _ in range(12 if os.path.exists("slower") else 1):
        mindspore.ops.matmul(a, a).asnumpy()
    time.sleep(0.1)
    monitor.step_end(context) if sys.argv[2] == "callback" else monitor.step()
"""
AHEAD = 25


def test_a_running_job_is_gated_and_keeps_the_users_keys(pytester):
    pytester.makepyfile(
        test_it=f"""
        import pathlib, pytest

        @pytest.mark.npu_profile(steps=5)
        def test_job(npu_profile):
            with npu_profile.attach(config_dir="watched", start_step=int(pathlib.Path("ready").read_text()) + {AHEAD}):
                pass
        """
    )
    file = pytester.mkdir("watched") / "profiler_config.json"
    file.write_text(json.dumps(own := {"start_step": -1, "stop_step": -1, "mine": "kept", "with_stack": True}))
    options = ("--npuprof", "--npuprof-backend=mindspore", "--npuprof-timeout=60")
    with running(pytester.makepyfile(job=JOB), file.parent, "step", OMP_NUM_THREADS="1"):
        assert gate(pytester, *options, "--npuprof-update", "--npuprof-runs=2").result.ret == 0
        (pytester.path / "slower").touch()
        slower = gate(pytester, *options)
    assert slower.verdicts == {"test_job": "regressed"}
    assert slower.figure("test_job", "kernel_count") == 12
    assert json.loads(file.read_text()) == own


def test_the_command_attaches_to_a_monitor_that_is_a_callback(pytester, cli):
    watched = pytester.path / "watched"
    with running(pytester.makepyfile(job=JOB), watched, "callback"):
        attach = ("attach", "--config-dir", watched, "--backend=mindspore", "--steps=3", "--timeout=60", "--json")
        unguided = cli(*attach)
        shown = cli(*attach, "--start-step", int((pytester.path / "ready").read_text()) + 2 * AHEAD)
    assert unguided.exit_code != 0
    assert "--start-step" in unguided.output
    found = json.loads(shown.stdout)
    assert (len(found["steps"]), found["task_count"]) == (3, 3)
