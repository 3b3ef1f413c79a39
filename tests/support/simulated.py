"""Running pytest in a process of its own, where the simulator may install its device."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import pytest

needs_torch = pytest.mark.skipif(find_spec("torch") is None, reason="torch is not installed")


@dataclass
class Session:
    status: int
    output: str
    tests: dict
    """The JSON report's entries, by test name."""

    @property
    def verdicts(self):
        return {name: test["verdict"] for name, test in self.tests.items()}


def run_pytest(folder, *options, switches="task-time", scratch=None, **environment):
    """Run the tests of a folder, with no other plugin. What perfguard writes goes to ``scratch``."""
    scratch = Path(scratch or folder)
    report = scratch / "report.json"
    report.unlink(missing_ok=True)
    command = [sys.executable, "-m", "pytest", "-p", "perfguard.pytest_plugin", "-p", "no:cacheprovider", "-q"]
    command += ["-c", "pyproject.toml" if (folder / "pyproject.toml").exists() else os.devnull, "--rootdir", "."]
    command += ["--tb=short", "-rs", f"--basetemp={scratch / 'temporary'}", "--npuprof-backend=sim"]
    if switches:
        command += [f"--npuprof={switches}", f"--npuprof-report={report}", f"--npuprof-dir={scratch / 'npuprof'}"]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **environment}
    done = subprocess.run(
        [*command, *options], cwd=folder, env=environment, capture_output=True, text=True, check=False
    )
    tests = json.loads(report.read_text())["tests"] if report.exists() else []
    return Session(done.returncode, done.stdout + done.stderr, {test["id"].rpartition("::")[2]: test for test in tests})
