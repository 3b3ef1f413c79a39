"""Python runs this first in a program that the simulator launched, which has this folder on PYTHONPATH."""

import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path


def _run_the_next_one() -> None:
    """Run the sitecustomize that this one hides."""
    here = Path(__file__).parent
    sys.path[:] = [entry for entry in sys.path if Path(entry) != here]
    spec = PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


_run_the_next_one()
if find_spec("perfguard_sim"):
    from perfguard_sim.programs import join

    join()
else:
    print(f"{sys.executable} has no simulated NPU. Install perfguard for it, or use pytest's Python.", file=sys.stderr)
