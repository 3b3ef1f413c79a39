"""A scratch git repository whose tests run on the toy backend."""

import json
import os
import subprocess
import textwrap

from support.cli import run_perfguard
from support.projects import TESTS

TEST = """
    import pytest
    from mylib import work

    @pytest.mark.npu_profile(steps=3, warmup=0)
    def test_work():
        work()
"""


def library(matmul_us=100, softmax_us=50, before=""):
    """Return the source of the code under test."""
    launches = f"launch('MatMul', {matmul_us}); launch('Softmax', {softmax_us})"
    return f"from support.toy import launch\n{before}\ndef work():\n    {launches}\n"


class Repository:
    """Starts with one commit, in which ``mylib`` lies in ``source``."""

    def __init__(self, tmp_path, monkeypatch, source="."):
        self.path, self.temporary, self.source = tmp_path / "my project", tmp_path / "tmp", source
        self.path.mkdir()
        self.temporary.mkdir()
        monkeypatch.chdir(self.path)
        monkeypatch.setattr("tempfile.tempdir", None)
        for name, value in {
            "TMPDIR": self.temporary,
            "PYTHONPATH": TESTS,
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1,
            "PYTEST_ADDOPTS": "-p npuprof",
            "TOY_LOG": tmp_path / "toy.log",
            "NPUPROF_LOCK_DIR": tmp_path / "locks",
            "GIT_CONFIG_GLOBAL": os.devnull,
        }.items():
            monkeypatch.setenv(name, str(value))
        self.log = tmp_path / "toy.log"
        self.git("init", "-q", "-b", "main")
        self.write(".gitignore", "__pycache__\n.pytest_cache\nbuilt*\n")
        self.write("pyproject.toml", "[tool.pytest.ini_options]\n[tool.perfguard]\nbackend = 'toy'\n")
        self.write("conftest.py", "from support.toy import *\n")
        self.write("tests/test_work.py", TEST)
        self.change()
        self.first = self.commit("Start")

    def git(self, *arguments, folder=None):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "protocol.file.allow=always"]
        command = ["git", *identity, *map(str, arguments)]
        return subprocess.run(
            command, cwd=folder or self.path, check=True, capture_output=True, text=True
        ).stdout.strip()

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))

    def change(self, **how):
        self.write(f"{self.source}/mylib/__init__.py", library(**how))

    def commit(self, subject):
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def perfguard(self, *arguments):
        """Run a command with --json. The result has ``document``, and ``tests`` by name."""
        result = run_perfguard(*arguments, "--json")
        result.document = json.loads(result.stdout) if result.stdout else {"tests": []}
        result.tests = {test["id"].rpartition("::")[2]: test for test in result.document["tests"]}
        result.verdicts = {name: test["verdict"] for name, test in result.tests.items()}
        return result

    def events(self, name):
        return [event for event in map(json.loads, self.log.read_text().splitlines()) if event["event"] == name]

    def state(self):
        """Return all that a command must leave as it was."""
        questions = ("status --porcelain", "diff HEAD", "ls-files --stage", "for-each-ref", "reflog", "worktree list")
        leftovers = sorted(self.temporary.glob("perfguard-*"))
        return [self.git("--no-optional-locks", *question.split()) for question in questions], leftovers
