"""The entry point: the ``torch`` backend, and the parser of torch.profiler's traces."""

from __future__ import annotations

from perfguard import Backend, Parser, hookimpl


@hookimpl
def perfguard_backends() -> list[Backend]:
    from perfguard_torch.backend import TorchBackend

    return [TorchBackend()]


@hookimpl
def perfguard_parsers() -> list[Parser]:
    from perfguard_torch.parser import TraceParser

    return [TraceParser()]
