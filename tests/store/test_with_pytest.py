"""The commands on what real pytest runs stored."""

import json
import subprocess
import sys

import pytest

from perfguard.store.baselines import Baselines
from perfguard.store.history import History
from support.cli import run_perfguard
from support.stored import Repository

WORKLOAD = """
    @pytest.mark.npu_profile
    @pytest.mark.parametrize("size", range({count}))
    def test_block(size):
        launch("MatMul", 800)
        launch("Softmax", 200 * SLOW)
"""


def test_changes_names_the_slow_commit_among_twenty(project):
    project.tests(WORKLOAD.format(count=1))
    repository = Repository(project.path)
    project.write(".gitignore", "*.log\n*.json\n__pycache__\n")
    commits = []
    for index in range(20):
        commits.append(repository.commit())
        project.slow_down(2 if index >= 13 else 1)
        project.gate("--npuprof-against=none")

    (change,) = json.loads(run_perfguard("history", "changes", "--json").stdout)["changes"]
    assert (change["commit"], change["operators"][0]["operator"]) == (commits[13], "Softmax")


def test_report_gives_again_what_the_run_reported(project):
    project.tests(WORKLOAD.format(count=1))
    project.update()
    project.slow_down(1.23456)
    original = project.gate("--npuprof-report=original.md").tests["test_block[0]"]
    assert original["verdict"] == "regressed"

    (rebuilt,) = json.loads(run_perfguard("report", "--json", "-o", "again.md").stdout)["tests"]
    assert len(rebuilt.pop("plots")) == len(original.pop("plots")) > 0
    assert rounded(rebuilt) == rounded(original)
    assert (project.path / "again.md").read_text() == (project.path / "original.md").read_text()


def rounded(document):
    return json.loads(json.dumps(document), parse_float=lambda text: round(float(text), 6))


@pytest.mark.slow
def test_eight_updates_at_once_all_reach_the_history_and_one_baseline_file(project):
    project.tests(WORKLOAD.format(count=8))
    command = [sys.executable, "-m", "pytest", *project.arguments("--npuprof-update", "-q")]
    processes = [subprocess.Popen([*command, f"test_it.py::test_block[{n}]"]) for n in range(8)]
    assert [process.wait(300) for process in processes] == [0] * 8

    history = History(project.path / ".npuprof" / "history.db")
    expected = {f"test_it.py::test_block[{n}]" for n in range(8)}
    assert {result.id for s in history.sessions() for result in history.report(s.id).results} == expected
    assert Baselines(project.path / "baselines", project.path).test_ids("test_it.py") == expected
