"""A project whose tests use the stand-in device, and what a run of it reported."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from textwrap import dedent

import psutil

from perfguard.protocols.backend import BackendOptions
from perfguard.registry import Registry
from perfguard.settings.backend import catalogue

_PREAMBLE = """\
import json, os, sys
from pathlib import Path
import perfguard
from standin import device
"""
_CONFIGURATION = """\
runs = 3
steps = 4
warmup = 2
budget = {kernel_count = 10000}  # With a limit to meet, a test that has no baseline passes.
tolerance = {step_time = "100000%"}  # It is the wall clock's, and the machine may be busy.
"""


@dataclass
class Outcome:
    status: int
    output: str
    tests: dict
    """The JSON report's entries, by the name of the test function."""

    @property
    def verdicts(self):
        return {name: test["verdict"] for name, test in self.tests.items()}

    def device_time_us(self, name):
        """Return a test's device time for each rank."""
        metrics = self.tests[name]["metrics"]
        return {metric["rank"]: metric["current"] for metric in metrics if metric["metric"] == "device_time"}

    def said(self, name):
        """Return all that was reported of a test, as one text."""
        return "\n".join(_strings(self.tests[name]))


class Project(ExitStack):
    def __init__(self, pytester):
        super().__init__()
        self.path = pytester.path
        self._pytester = pytester
        self.configure("")
        pytester.makeini("[pytest]")

    def configure(self, more):
        (self.path / "perfguard.toml").write_text(_CONFIGURATION + dedent(more))

    def tests(self, source):
        (self.path / "test_it.py").write_text(f"{_PREAMBLE}import pytest\n{dedent(source)}")

    def program(self, source, name="program.py"):
        """Write a script, and return the command that runs it."""
        (self.path / name).write_text(_PREAMBLE + dedent(source))
        return [sys.executable, str(self.path / name)]

    def run(self, backend, *arguments):
        report = self.path / "report.json"
        report.unlink(missing_ok=True)
        options = ["--npuprof", f"--npuprof-backend={backend}", f"--npuprof-report={report}"]
        result = self._pytester.runpytest_subprocess(
            "-pnpuprof", "-pno:cacheprovider", *options, *arguments, timeout=300
        )
        entries = json.loads(report.read_text())["tests"] if report.exists() else []
        tests = {entry["id"].rpartition("::")[2]: entry for entry in entries}
        return Outcome(result.ret, f"{result.stdout.str()}\n{result.stderr.str()}", tests)

    def measure(self, backend, *arguments):
        """Take one run of each test, and compare it with nothing."""
        return self.run(backend, "--npuprof-against=none", "--npuprof-runs=1", *arguments)

    def start_job(self, source, **variables):
        """Start a job that runs until the test ends, and wait until it has printed a line."""
        argv = self.program(source, "job.py")
        job = self.enter_context(subprocess.Popen(argv, env={**os.environ, **variables}, stdout=subprocess.PIPE))
        self.callback(_kill_family, psutil.Process(job.pid))
        assert job.stdout.readline()
        return job


def prepared(name, root, **options):
    """Return a backend of this process, and a function that plans for switches as they are typed."""
    registry = Registry.installed()
    backend = registry.backends()[name]
    backend.prepare(BackendOptions(root, **options))

    def plan(text, *needs):
        return backend.plan(catalogue(registry, backend).read([(text, "the test")]), frozenset(needs))

    return backend, plan


def has_ended(pid):
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False


def _kill_family(process):
    for member in [*process.children(recursive=True), process] if process.is_running() else []:
        member.kill()


def _strings(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [text for item in value for text in _strings(item)]
    return [value] if isinstance(value, str) else []
