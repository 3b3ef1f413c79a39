"""The modules of ``torch_npu`` that the simulator supplies. Asking for anything else raises an error that names it."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import torch

ACCELERATOR_FUNCTIONS = (
    "empty_cache",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "reset_peak_memory_stats",
    "synchronize",
)
"""Those of ``torch.accelerator`` that torch would look for in C++."""

_PARTS = {
    "torch_npu": ("fused", "fused_attention", "fused_matmul"),
    "torch_npu.contrib": (),
    "torch_npu.contrib.transfer_to_npu": ("transfer",),
    "torch_npu.npu": ("npu", "streams", "memory"),
    "torch_npu.npu.amp": ("amp",),
    "torch_npu.npu.memory": ("memory",),
    "torch_npu.npu.random": ("npu",),
    "torch_npu.npu.streams": ("streams",),
    "torch_npu.profiler": ("profiler", "profiler_options"),
}
"""The modules of this package whose ``__all__`` make up each."""


def unsupported(name: str) -> str:
    return f"perfguard's simulator does not support {name}."


class StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        qualified = f"{self.__name__}.{name}"
        if qualified in _PARTS:
            return find(qualified)
        advice = " perfguard_sim.custom_operator can stand in for an operator." if name.startswith("npu_") else ""
        raise AttributeError(unsupported(qualified) + advice)


@cache
def find(name: str) -> ModuleType:
    """Return the stand-in for a module, made on first use."""
    if name not in _PARTS:
        # Under its own name, `from torch_npu import ...` would swap this error for one that says less.
        raise ModuleNotFoundError(unsupported(name), name=f"{name} (simulated)")
    module = StandIn(name)
    module.__path__ = []
    for part in _PARTS[name]:
        source = import_module(f"perfguard_sim.standin.{part}")
        vars(module).update({key: getattr(source, key) for key in source.__all__})
    if name == "torch_npu":
        vars(module)["__version__"] = f"{torch.__version__.partition('+')[0]}+simulated"
    return module
