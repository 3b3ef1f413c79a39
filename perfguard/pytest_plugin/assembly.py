"""Which parts a profiling pytest process is made of.

A serial run has them all. Under xdist the workers run and judge, and the controller keeps the ledger. A
fresh process of a round only runs.
"""

from __future__ import annotations

import pytest

from perfguard.pytest_plugin.context import Context, begin
from perfguard.pytest_plugin.references import References
from perfguard.pytest_plugin.running import Runner


def assemble(config: pytest.Config) -> None:
    """Register the parts."""
    context = begin(config, config.option)
    register = config.pluginmanager.register
    register(context, "npuprof-context")
    context.prepare_early(config.option)
    if context.job:
        from perfguard.pytest_plugin.child import Child

        register(Child(context, context.job), "npuprof-runner")
    elif hasattr(config, "workerinput"):
        from perfguard.pytest_plugin.judging import Judging

        register(Judging(context, References(context), None), "npuprof-runner")
    else:
        _assemble_ledger(config, context)


def _assemble_ledger(config: pytest.Config, context: Context) -> None:
    from perfguard.pytest_plugin.distributed import Controller
    from perfguard.pytest_plugin.judging import Judging
    from perfguard.pytest_plugin.ledger import Ledger

    references = References(context)
    ledger = Ledger(context)
    config.pluginmanager.register(ledger, "npuprof-ledger")
    distributed = config.getoption("dist", "no") != "no" and config.getoption("tx", None)
    part: Runner | Controller
    if distributed and not config.option.collectonly:
        part = Controller(context, references, ledger)
    else:
        part = Judging(context, references, ledger.land)
    config.pluginmanager.register(part, "npuprof-runner")
