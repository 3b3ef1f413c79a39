"""A fresh process of a round. It takes one run of each test; reading and judging are its parent's."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from perfguard.errors import PerfguardError
from perfguard.pytest_plugin.context import Context
from perfguard.pytest_plugin.journal import Entry, Job, read_job, write_entry
from perfguard.pytest_plugin.marked import identify, with_markers
from perfguard.pytest_plugin.running import Marked, Runner
from perfguard.settings.values import Settings

NEUTRAL_OPTIONS = {
    "numprocesses": 0,
    "dist": "no",
    "tx": [],
    "distload": False,
    "looponfail": False,
    "xmlpath": None,
    "htmlpath": None,
    "report_log": None,
    "pastebin": None,
    "debug": None,
    "maxfail": 0,
    "lf": False,
    "failedfirst": False,
    "stepwise": False,
    "stepwise_skip": False,
    "stepwise_reset": False,
    "cacheclear": False,
    "usepdb": False,
    "trace": False,
    "continue_on_collection_errors": True,
}
"""The parent's options that would distribute, stop or thin out the round, or overwrite the parent's files."""


def neutralise(config: pytest.Config) -> None:
    """Undo the options that are the parent's alone."""
    job = read_job(Path(config.option.npuprof_child))
    for name, value in NEUTRAL_OPTIONS.items():
        if hasattr(config.option, name):
            setattr(config.option, name, value)
    config.option.basetemp = str(job.journal.with_name("tmp"))
    config.option.log_file = os.devnull
    write_entry(job.journal, Entry("alive", pid=os.getpid()))


class Child(Runner):
    """Writes the journal. The parent holds the devices."""

    def __init__(self, context: Context, job: Job) -> None:
        super().__init__(context)
        self._job = job
        self._reports: list[pytest.TestReport] = []

    def settings_of(self, item: pytest.Item, test_id: str) -> Settings:
        return with_markers(item, self.context.with_switches(self._job.tests[test_id]))

    def select(self, items: list[pytest.Item]) -> None:
        by_id = {identify(item, self.context.settings.root): item for item in items}
        items[:] = [by_id[test_id] for test_id in self._job.tests if test_id in by_id]
        super().select(items)
        missing = [test_id for test_id in self._job.tests if test_id not in by_id]
        write_entry(self._job.journal, Entry("collected", missing=missing))

    @contextmanager
    def surround(self, item: pytest.Item, marked: Marked) -> Iterator[None]:
        write_entry(self._job.journal, Entry("began", test_id=marked.test_id))
        self._reports = []
        yield
        taken = problem = outcome = None
        trial, marked.trial = marked.trial, None
        if trial and trial.decisive:
            try:
                taken = trial.recording.taken()
            except PerfguardError as error:
                problem = str(error)
        else:
            outcome = "\n".join(map(_describe, (report for report in self._reports if not report.passed)))
            if trial:
                self.drop(trial)
        captures = trial.recording.captures if trial else []
        reports = [self._serialised(report) for report in self._reports]
        write_entry(
            self._job.journal, Entry("ended", 0, marked.test_id, [], taken, problem, captures, outcome, reports)
        )

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    def _serialised(self, report: pytest.TestReport) -> str:
        return json.dumps(
            self.config.hook.pytest_report_to_serializable(config=self.config, report=report), default=str
        )


def _describe(report: pytest.TestReport) -> str:
    return report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
