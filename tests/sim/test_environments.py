"""The simulator beside a real torch_npu, an old torch or none, and its configuration."""

import pytest

from perfguard import BackendOptions, PerfguardError
from perfguard_sim.configuration import read_setup
from perfguard_sim.switches import make_plan
from support.simulated import needs_torch, run_pytest

MARKED = """
import pytest, torch, torch_npu

@pytest.mark.npu_profile(steps=1, warmup=0)
def test_marked():
    torch.ones(4).npu().exp()
"""


def install(folder, name, version, source, entry_points=""):
    """Put a package where PYTHONPATH can find it."""
    (folder / name).mkdir(parents=True)
    (folder / name / "__init__.py").write_text(source)
    info = folder / f"{name}-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (info / "entry_points.txt").write_text(entry_points)
    return str(folder)


@pytest.fixture
def vendor_package(tmp_path):
    """Like the real one, it is loaded by ``import torch`` and takes the device's place."""
    source = "import torch\ndef _autoload():\n    torch.utils.rename_privateuse1_backend('npu')\n"
    return install(
        tmp_path / "site", "torch_npu", "2.10.0", source, "[torch.backends]\ntorch_npu = torch_npu:_autoload"
    )


@needs_torch
def test_an_installed_torch_npu_is_passed_over_also_in_conftest_and_with_profiling_off(tmp_path, vendor_package):
    (tmp_path / "conftest.py").write_text("import torch, torch_npu\nassert 'simulated' in torch_npu.__version__")
    (tmp_path / "test_it.py").write_text(MARKED)
    session = run_pytest(tmp_path, switches=None, PYTHONPATH=vendor_package)
    assert "1 passed" in session.output


@needs_torch
def test_a_torch_npu_that_a_plugin_loaded_first_is_explained(tmp_path, vendor_package):
    (tmp_path / "test_it.py").write_text(MARKED)
    (tmp_path / "site" / "early.py").write_text("import torch")
    session = run_pytest(tmp_path, "-p", "early", PYTHONPATH=vendor_package)
    assert session.status == pytest.ExitCode.USAGE_ERROR
    assert "Set TORCH_DEVICE_BACKEND_AUTOLOAD=0" in session.output


def test_an_old_torch_is_explained_and_other_tests_go_on(tmp_path):
    site = install(tmp_path / "site", "torch", "2.9.1+cpu", "")
    (tmp_path / "test_it.py").write_text(MARKED)
    (tmp_path / "test_other.py").write_text(
        "import importlib.util, pytest, torch\n"
        "def test_plain(): assert importlib.util.find_spec('torch_npu') is None\n"
        "@pytest.mark.npu_profile\n"
        "def test_marked(): pass\n"
    )
    session = run_pytest(tmp_path, "--continue-on-collection-errors", PYTHONPATH=site)
    assert "ImportError: The simulator needs torch 2.10 or later, and this is 2.9.1. Run pip" in session.output
    assert session.verdicts == {"test_marked": "error"}
    assert "1 passed" in session.output


def test_torch_is_not_imported_for_tests_that_do_not_use_it(tmp_path):
    (tmp_path / "test_it.py").write_text("import sys\ndef test_plain(): assert 'torch' not in sys.modules")
    assert "1 passed" in run_pytest(tmp_path).output


def plan(tmp_path, switches, chip=None, **table):
    return make_plan(read_setup(BackendOptions(tmp_path, chip, table)), switches, frozenset())


def test_switches_without_a_model_are_named_and_left_out(tmp_path):
    made = plan(tmp_path, {"task-time": "on", "ai-core": "on", "aic-metrics": "L2Cache", "l2": "on", "aicpu": "on"})
    assert set(made.unsupported) == {"aic-metrics", "l2"}
    assert set(made.switches) == {"task-time", "ai-core", "aicpu"}


def test_whatever_changes_the_figures_changes_the_identity(tmp_path):
    plans = [
        plan(tmp_path, {}),
        plan(tmp_path, {}, "910B4"),
        plan(tmp_path, {"shapes-only": "on"}),
        plan(tmp_path, {}, **{"launch-us": 70}),
    ]
    assert len({made.identity for made in plans}) == len(plans)
    assert "cost-model" in plans[0].identity.settings
    assert "+" not in plans[0].identity.settings.get("torch", "")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"lanch-us": 3}, "Did you mean 'launch-us'"),
        *(({"launch-us": value}, "Give the microseconds") for value in (-1, "15us", True, float("nan"))),
    ],
)
def test_bad_configuration_is_refused(tmp_path, table, message):
    with pytest.raises(PerfguardError, match=message):
        plan(tmp_path, {}, **table)
