"""What tests are compared with: the baseline files, the history, or copies sent by a controller."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from perfguard.errors import PerfguardError
from perfguard.model import wire
from perfguard.model.result import Baseline
from perfguard.pytest_plugin.context import Context

if TYPE_CHECKING:
    from perfguard.store.baselines import Baselines

SENT = "npuprof_references"
"""The key in a remote worker's ``workerinput``."""


class References:
    """Read when first needed. A file that cannot be read fails the tests that need it."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._settings = context.settings
        sent = getattr(context.config, "workerinput", {}).get(SENT)
        self._sent = None if sent is None else json.loads(sent)

    def __call__(self, test_id: str) -> Sequence[Baseline]:
        if self._settings.against == "history":
            return self._history.get(test_id, ())
        return self._baselines.entries(test_id) if self._uses_files else ()

    def pack(self) -> str:
        """Return everything, for a worker that shares no files with this process."""
        try:
            if self._settings.against == "history":
                packed = {test_id: [wire.dumps(b) for b in found] for test_id, found in self._history.items()}
                return json.dumps({"history": packed})
            return json.dumps({"files": self._baselines.snapshot() if self._uses_files else {}})
        except PerfguardError as error:
            return json.dumps({"error": str(error)})

    def stored_switches(self, test_id: str) -> list[str]:
        """Return the switches that a test's baselines were taken with; for a new test, those of its neighbours."""
        if own := self._switches(test_id):
            return own
        neighbours = Counter(text for other in sorted(self.file_ids(test_id)) for text in self._switches(other))
        return [text for text, _ in neighbours.most_common(1)]

    def file_ids(self, test_id: str) -> set[str]:
        """Return the ids that have a baseline, among those of a test's file."""
        return self._baselines.test_ids(test_id.partition("::")[0]) if self._uses_files else set()

    def all_ids(self) -> set[str]:
        """Return every id that has a baseline."""
        return {entry.test_id for entry in self._baselines.all()} if self._uses_files else set()

    def _switches(self, test_id: str) -> list[str]:
        meter = self._context.meter
        here = meter.plan(self._settings).identity
        entries = [b for b in self(test_id) if (b.identity.backend, b.identity.chip) == (here.backend, here.chip)]
        return list(dict.fromkeys(entry.switches for entry in entries))

    @property
    def _uses_files(self) -> bool:
        return self._settings.against == "baseline" or (self._settings.update and self._settings.against == "none")

    @cached_property
    def _baselines(self) -> Baselines:
        from perfguard.store.baselines import Baselines

        if self._sent is None:
            return Baselines(self._settings.baselines, self._settings.root)
        if "error" in self._sent:
            raise PerfguardError(self._sent["error"])
        return Baselines.from_snapshot(self._sent["files"])

    @cached_property
    def _history(self) -> Mapping[str, list[Baseline]]:
        from perfguard.store.history import History

        if self._sent is None:
            return History(self._settings.history).references(self._settings.root)
        if "error" in self._sent:
            raise PerfguardError(self._sent["error"])
        return {key: [wire.loads(text, Baseline) for text in found] for key, found in self._sent["history"].items()}
