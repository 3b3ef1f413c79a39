"""The end of a pytest run: baselines, history, report files and the summary."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import pytest

from perfguard.errors import PerfguardError
from perfguard.model.result import Baseline, Report, Result
from perfguard.pytest_plugin.context import Context
from perfguard.pytest_plugin.marked import usage_errors
from perfguard.pytest_plugin.verdicts import Verdicts

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

_RAN_TO_THE_END = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)


class Finishing:
    """Runs after Ctrl-C too, so that the results so far are kept."""

    def __init__(self, context: Context, verdicts: Verdicts) -> None:
        self._context = context
        self._settings = context.settings
        self._verdicts = verdicts
        self._report: Report | None = None
        self._notices: list[str] = []
        self.results: list[Result] = []
        self.marked: set[str] = set()
        self.unserved: set[str] = set()
        self.failures: list[str] = []
        """What fails the run although it failed no test."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        from perfguard.report.writing import check_paths

        with usage_errors():  # By now every conftest.py has brought its reporters.
            check_paths(self._settings.report, self._context.registry)
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        option = session.config.option
        if option.collectonly or option.setuponly or session.exitstatus == pytest.ExitCode.USAGE_ERROR:
            return
        if not self.results and session.exitstatus in _RAN_TO_THE_END:
            text = "No test marked npu_profile was selected, so nothing was measured. Check the paths, -k and -m."
            if self.marked:
                text = "Every test marked npu_profile was skipped, so nothing was measured. -rs says why."
            (self.failures if "new" in self._verdicts.failing else self._notices).append(text)
        if "regressed" not in self._verdicts.failing and any(r.verdict == "regressed" for r in self.results):
            self._notices.append("A regression fails no test here, because fail-on does not list `regressed`.")
        self._write()
        if self.failures and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _write(self) -> None:
        from perfguard.report.writing import write_reports
        from perfguard.store.git import revision
        from perfguard.store.history import History, new_report

        settings = self._settings
        # In one order however the tests were shared out.
        report = new_report(sorted(self.results, key=lambda result: result.id), revision(settings.root))
        in_history = settings.against == "history"
        if not in_history and not self._save_baselines(report):
            report = replace(report, results=tuple(replace(result, accepted=False) for result in report.results))
        if report.results:
            with self._trying(self.failures if settings.update and in_history else self._notices):
                History(settings.history).add(report)
        problems = write_reports(report, settings.report, settings.dir, self._context.registry)
        (self.failures if settings.report else self._notices).extend(problems)
        self._report = report

    def _save_baselines(self, report: Report) -> bool:
        from perfguard.store.baselines import Baselines

        settings = self._settings
        accepted = [
            Baseline(
                result.id, result.runs, result.switches, report.revision.commit, report.started[:10], settings.reason
            )
            for result in report.results
            if result.accepted
        ]
        if not accepted:
            return True
        with self._trying(self.failures):
            changed = Baselines(settings.baselines, settings.root).save(accepted)
            files = [
                str(path.relative_to(settings.root) if path.is_relative_to(settings.root) else path) for path in changed
            ]
            self._notices.append(f"Wrote {', '.join(files)}." if files else "The baselines were up to date.")
            return True
        return False

    @contextmanager
    def _trying(self, messages: list[str]) -> Iterator[None]:
        try:
            yield
        except (PerfguardError, OSError) as error:
            messages.append(str(error))

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter) -> None:
        if self._report is None:
            return
        from perfguard.report.text import summary, update_table

        writer = self._context.config.get_terminal_writer()
        terminalreporter.section("npuprof")
        if self._report.results:
            terminalreporter.line(summary(self._report, width=writer.fullwidth, colour=writer.hasmarkup).rstrip())
        if accepted := [result for result in self._report.results if result.accepted]:
            terminalreporter.line(f"\n{update_table(accepted).rstrip()}")
        if unjudged := len(self.marked - self.unserved - {result.id for result in self._report.results}):
            terminalreporter.line(f"{unjudged} marked, not measured: skipped, or failed by themselves")
        if self.unserved:
            terminalreporter.line(f"{len(self.unserved)} skipped: the simulator cannot serve them (-rs says why)")
        broken = self._context.registry.failures.values()
        for text in dict.fromkeys((*self._notices, *self._verdicts.problems, *broken)):
            terminalreporter.line(text, yellow=not text.startswith(("Wrote", "The baselines were")))
        for text in self.failures:
            terminalreporter.line(f"ERROR: {text}", red=True)
