"""Real pytest runs and running jobs, for the tests of the backends that need a framework."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from importlib import metadata

import pytest


def require(package):
    """Skip without a package, or fail in the environment that exists to test it."""
    try:
        metadata.version(package)
    except metadata.PackageNotFoundError:
        if os.environ.get("PERFGUARD_TESTS_REQUIRE") == package:
            pytest.fail(f"{package} is not installed")
        pytest.skip(f"{package} is not installed; its own tox environment runs these tests")


class Gated:
    """A finished pytest run, and its JSON report by test name."""

    def __init__(self, result, report):
        self.result = result
        self.output = result.stdout.str() + result.stderr.str()
        tests = json.loads(report.read_text())["tests"] if report.exists() else []
        self.tests = {test["id"].partition("::")[2]: test for test in tests}
        self.verdicts = {name: test["verdict"] for name, test in self.tests.items()}

    def figure(self, name, metric):
        return next(found["current"] for found in self.tests[name]["metrics"] if found["metric"] == metric)


def gate(pytester, *options):
    """Run the project's tests in a new process, since a framework cannot be imported twice."""
    report = pytester.path / "report.json"
    report.unlink(missing_ok=True)
    pytester.makeini("[pytest]")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        arguments = ("-p", "npuprof", f"--npuprof-report={report}", *options)
        return Gated(pytester.runpytest_subprocess(*arguments, timeout=280), report)


def kept(pytester, test, pattern="*"):
    """Return what matches in the first kept capture of a test."""
    return sorted(pytester.path.glob(f".npuprof/captures/{test}_*/run1_*/{pattern}"))


@contextmanager
def running(script, *arguments, **environment):
    """Run a job, from when it has written the file ``ready`` until it sees the file ``stop``."""
    ready = script.with_name("ready")
    ready.unlink(missing_ok=True)
    argv = [sys.executable, script, *map(str, arguments)]
    with subprocess.Popen(argv, cwd=script.parent, env=os.environ | environment, start_new_session=True) as job:
        try:
            deadline = time.monotonic() + 120
            while not ready.exists():
                assert job.poll() is None, "the job ended"
                assert time.monotonic() < deadline, "the job did not start"
                time.sleep(0.05)
            yield job
        finally:
            script.with_name("stop").touch()  # Only a job that ends by itself removes its shared memory.
            try:
                job.wait(20)
            except subprocess.TimeoutExpired:
                os.killpg(job.pid, signal.SIGKILL)
