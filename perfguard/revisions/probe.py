"""The plugin inside a side's pytest. It judges there, where the markers' limits and conftest.py's rules are."""

from __future__ import annotations

import faulthandler
import os
from collections.abc import Generator, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from perfguard.model import wire
from perfguard.model.comparison import Finding
from perfguard.model.policy import Policy
from perfguard.model.result import Baseline, Report, Result
from perfguard.protocols.reporter import Reporter
from perfguard.protocols.rule import Evidence, Rule
from perfguard.revisions.exchange import ORDER_VARIABLE, Answer, Measured, Order, Standing, short_id

_PLAIN_RUN = {"numprocesses": 0, "dist": "no", "tx": [], "distload": False, "maxfail": 0, "stepwise": False}
"""Every test runs, and one at a time, so that all meet the same device."""
_PATIENCE = 1.5
"""Of the time-out. Programs that a test starts are stopped at the time-out itself, with a better message."""


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    for name, value in _PLAIN_RUN.items():
        if hasattr(config.option, name):
            setattr(config.option, name, value)
    order = wire.loads(Path(os.environ[ORDER_VARIABLE]).read_text(encoding="utf-8"), Order)
    if not config.option.npuprof_child:
        config.pluginmanager.register(Probe(config, order), "npuprof-probe")
    # A test file that this side does not have yet must not cost it the others.
    config.args = [argument for argument in config.args if argument not in order.absent] or config.args
    return (yield)


class _Witness(Rule):
    """Objects to nothing, and remembers what each test was judged with."""

    name = "revisions"

    def __init__(self) -> None:
        self.seen: dict[str, tuple[Policy, bool]] = {}

    def check(self, evidence: Evidence) -> Iterable[Finding]:
        self.seen.setdefault(evidence.test_id, (evidence.policy, evidence.deterministic))
        return ()


class Probe(Reporter):
    """A pytest plugin and a perfguard plugin."""

    name = "revisions"

    def __init__(self, config: pytest.Config, order: Order) -> None:
        self._config = config
        self._order = order
        self._witness = _Witness()
        self._failures: dict[str, str] = {}

    @property
    def _context(self) -> Any:
        return self._config.pluginmanager.get_plugin("npuprof-context")

    def perfguard_rules(self) -> list[Rule]:
        return [self._witness]

    def perfguard_reporters(self) -> list[Reporter]:
        return [self]

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        only = self._order.only
        wanted = {short_id(test_id) for test_id in only or ()}
        items[:] = [
            item
            for item in items
            if (item.get_closest_marker("npu_profile") or "npu_profile" in getattr(item, "fixturenames", ()))
            and (only is None or short_id(item.nodeid) in wanted)
        ]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        """End a test that hangs, with its stack in the log."""
        with Path(self._order.log).open("ab") as log:
            faulthandler.dump_traceback_later(self._context.settings.timeout * _PATIENCE, file=log, exit=True)
            try:
                return (yield)
            finally:
                faulthandler.cancel_dump_traceback_later()

    pytest_runtest_setup = pytest_runtest_teardown = pytest_runtest_call

    def pytest_runtest_logreport(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        if report.failed:
            lines = report.longreprtext.splitlines()
            errors = [line[1:].strip() for line in lines if line.startswith("E ")]
            self._failures.setdefault(report.nodeid, (errors or lines[-1:] or ["It failed."])[0])

    pytest_collectreport = pytest_runtest_logreport

    def write(self, report: Report, path: Path) -> None:
        size = self._order.suite_size or len(report.results)
        tests = {result.id: self._judged(result, size) for result in report.results}
        measured = set(map(short_id, tests))
        failures = {name: text for name, text in self._failures.items() if short_id(name) not in measured}
        answer = Answer(tests, failures, self._context.meter.devices.own)
        Path(self._order.answer).write_text(wire.dumps(answer), encoding="utf-8")

    def _judged(self, result: Result, suite_size: int) -> Measured:
        from perfguard.gate.judge import judge

        policy, deterministic = self._witness.seen.get(result.id, (Policy(), False))
        settled = deterministic or bool(result.captures)  # With --npuprof-keep=none, only loaded captures are listed.
        standing = self._order.standings.get(result.id, Standing())
        if standing.base and result.verdict != "error":
            runs, baseline = (*standing.current, *result.runs), Baseline(result.id, tuple(standing.base))
            comparison = judge(
                result.id,
                runs,
                [baseline],
                registry=self._context.registry,
                policy=standing.policy or policy,
                deterministic=deterministic,
                max_runs=None if settled else self._order.max_runs,
                suite_size=suite_size,
            )
            result = replace(result, comparison=comparison, runs=runs, baseline=baseline)
        return Measured(replace(result, plots=(), update_command=None), policy, settled)
