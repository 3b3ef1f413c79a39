"""``perfguard doctor``. Its self-test runs real pytest children, here on a toy backend from an entry point."""

import json
import os
import socket
import sys
from pathlib import Path

import pytest

from support.standins import cann  # noqa: F401

TOY = """
import os, pathlib, socket, perfguard
from support.kineto import operator, step, write_trace

FAULT = os.environ.get("TOY_FAULT")

class Toy(perfguard.Backend):
    name = "toy"

    def self_test(self):
        imports = "import pytest, missing_library" if FAULT == "import" else "import pytest"
        return imports + "\\n@pytest.mark.npu_profile\\ndef test_it(): pass"

    def collector(self, request):
        if FAULT == "refuse":
            raise perfguard.PerfguardError(f"No access to {pathlib.Path.home()}/dev on {socket.gethostname()}.")
        return ToyCollector(request)

class ToyCollector(perfguard.Collector):
    def __init__(self, request):
        self.folder = request.folder

    def stop(self):
        runs = pathlib.Path(os.environ["TOY_RUNS"])
        runs.write_text(runs.read_text() + "x" if runs.exists() else "")
        duration = (99, 101, 100)[min(len(runs.read_text()), 2)]
        events = [step(n, 1000 * n, 900) for n in range(10)]
        events += [operator("mm", 1000 * n + 1, duration) for n in range(10)]
        events += [operator("late", 500, 5)] * (FAULT == "stray")
        write_trace(self.folder / "1.pt.trace.json", events)

class Untestable(perfguard.Backend):
    name = "untestable"

class Raising(perfguard.Backend):
    name = "raising"

    def availability(self):
        raise KeyError("driver")

@perfguard.hookimpl
def perfguard_backends():
    return [Toy(), Untestable(), Raising()]
"""


@pytest.fixture
def toy(tmp_path, monkeypatch):
    site = tmp_path / "site"
    (site / "toy-1.dist-info").mkdir(parents=True)
    (site / "toy-1.dist-info/METADATA").write_text("Name: toy\nVersion: 1\n")
    (site / "toy-1.dist-info/entry_points.txt").write_text("[perfguard]\ntoy = doctor_toy\nlost = doctor_lost\n")
    (site / "doctor_toy.py").write_text(TOY)
    monkeypatch.syspath_prepend(site)
    monkeypatch.delitem(sys.modules, "doctor_toy", raising=False)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(("site", str(Path(__file__).parents[1]))))
    monkeypatch.setenv("TOY_RUNS", str(tmp_path / "runs"))


def by_name(document):
    return {backend["name"]: backend for backend in document["backends"]}


def test_it_says_why_each_backend_is_unusable_and_writes_nothing(cli, tmp_path):
    done = cli("doctor")
    assert done.exit_code == 0
    assert "torch-npu       unusable  there is no Ascend device, driver or CANN" in done.stdout
    assert "perfguard  " in done.stdout
    assert not list(tmp_path.iterdir())


def test_it_shows_the_devices_their_users_and_the_choice(cli, cann):  # noqa: F811
    cann.configure(devices=2, processes=[[1, 999999, "train"]])
    found = json.loads(cli("doctor", "--json").stdout)
    assert found["devices"] == [{"id": 0, "used_by": None}, {"id": 1, "used_by": "train (pid 999999)"}]
    assert (found["versions"]["cann"], found["self_test"]) == ("8.5.0", None)
    assert found["auto"] == found["backends"][0]["name"] != "sim"
    assert by_name(found)["torch-npu"]["reason"] == "torch_npu is not installed"


@pytest.mark.usefixtures("toy")
def test_broken_plugins_and_configuration_are_findings(cli, tmp_path):
    (tmp_path / "perfguard.toml").write_text("stepz = 3")
    found = json.loads(cli("doctor", "--json").stdout)
    assert "KeyError: 'driver'" in by_name(found)["raising"]["reason"]
    assert "doctor_lost" in found["problems"][0]
    assert "stepz" in found["problems"][-1]


@pytest.mark.usefixtures("toy")
def test_the_self_test_measures_noise_and_writes_its_summary(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "--no-such-option")
    done = cli("doctor", "--self-test", "--backend=toy", "--backend=untestable", "--runs=2")
    assert done.exit_code == 0, done.output
    assert "10 steps of 1 kernels, 100 us a step, noise 1.00% over 3 runs; unchanged code: passed" in done.stdout
    assert "untestable  skipped" in done.stdout
    saved = (tmp_path / ".npuprof/doctor.txt").read_text()
    assert all(part in saved for part in ("Installed", "raising ", "noise 1.00%"))
    assert not (tmp_path / "baselines").exists()


@pytest.mark.usefixtures("toy")
@pytest.mark.parametrize(
    ("fault", "words"),
    [("refuse", "No access to ~/dev"), ("import", "missing_library"), ("stray", "1 to 2 kernels")],
)
def test_a_backend_that_fails_the_self_test_is_explained(cli, monkeypatch, fault, words):
    monkeypatch.setenv("TOY_FAULT", fault)
    done = cli("doctor", "--self-test", "--backend=toy", "--runs=2", "--json")
    (trial,) = json.loads(done.stdout)["self_test"]
    assert (done.exit_code, trial["outcome"]) == (3, "failed")
    assert words in trial["reason"]
    assert len(socket.gethostname()) <= 3 or socket.gethostname() not in trial["reason"]


def test_a_backend_that_was_named_and_is_unusable_fails(cli):
    done = cli("doctor", "--self-test", "--backend=torch-npu")
    assert done.exit_code == 3
    assert "It cannot work here" in done.stdout


@pytest.mark.parametrize(
    ("options", "words"),
    [(("--self-test", "--backend=torchnpu"), "Did you mean 'torch-npu'"), (("--backend=sim",), "Add --self-test")],
)
def test_bad_usage(cli, options, words):
    done = cli("doctor", *options)
    assert done.exit_code == 2
    assert words in done.output
