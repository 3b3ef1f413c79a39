"""Random numbers. The device draws them from the CPU's generator."""

from __future__ import annotations

from typing import Any

import torch

from perfguard_sim.device.private import TORCH, C
from perfguard_sim.device.tensors import NPU

_outside_states: list[torch.Tensor] = []


def fix_seed(marked: bool) -> None:
    """Seed torch for a marked test, and give unmarked code its own sequence back afterwards."""
    if _outside_states:
        torch.set_rng_state(_outside_states.pop())
    if marked:
        _outside_states.append(torch.get_rng_state())
        torch.default_generator.manual_seed(0)


class _NpuGenerator(torch.Generator):
    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return NPU


class _GeneratorType(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, C.Generator) if cls is Generator else type.__instancecheck__(cls, instance)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is not Generator:
            return super().__call__(*args, **kwargs)
        device = args[0] if args else kwargs.get("device", "cpu")
        return _NpuGenerator() if torch.device(device).type == "npu" else C.Generator(*args, **kwargs)


class Generator(torch.Generator, metaclass=_GeneratorType):
    """Takes the place of ``torch.Generator``, which a device written in Python cannot serve."""


def register_generator() -> None:
    TORCH.Generator = Generator
