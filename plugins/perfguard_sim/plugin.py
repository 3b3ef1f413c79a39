"""The entry point."""

from __future__ import annotations

from perfguard import Backend, hookimpl


@hookimpl
def perfguard_backends() -> list[Backend]:
    from perfguard_sim.backend import Simulator

    return [Simulator()]
