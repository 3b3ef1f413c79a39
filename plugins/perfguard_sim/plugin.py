"""The entry point."""

from __future__ import annotations

from perfguard import Backend, hookimpl
from perfguard_sim.backend import Simulator


@hookimpl
def perfguard_backends() -> list[Backend]:
    return [Simulator()]
