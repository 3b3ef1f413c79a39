"""Removing results, and then whatever only they used."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from perfguard.store.history.database import connect, explained, reading, writing
from perfguard.store.history.rows import Rows

_UNUSED = (
    ("_result_runs", "result_id", "SELECT id FROM _results"),
    ("_findings", "result_id", "SELECT id FROM _results"),
    ("_sessions", "id", "SELECT session_id FROM _results"),
    ("_tests", "id", "SELECT test_id FROM _results"),
    ("_baselines", "id", "SELECT baseline_id FROM _results WHERE baseline_id IS NOT NULL"),
    ("_baseline_runs", "baseline_id", "SELECT id FROM _baselines"),
    ("_runs", "id", "SELECT run_id FROM _result_runs UNION ALL SELECT run_id FROM _baseline_runs"),
    ("_ranks", "run_id", "SELECT id FROM _runs"),
    ("_identities", "id", "SELECT identity_id FROM _runs"),
    ("_origins", "id", "SELECT origin_id FROM _runs"),
    ("_layouts", "id", "SELECT layout_id FROM _ranks"),
    ("_layout_metrics", "layout_id", "SELECT id FROM _layouts"),
    ("_layout_operators", "layout_id", "SELECT id FROM _layouts"),
    ("_layout_counters", "layout_id", "SELECT id FROM _layouts"),
    (
        "_documents",
        "id",
        "SELECT context_id FROM _results UNION ALL SELECT outcome_id FROM _results"
        " UNION ALL SELECT sources_id FROM _ranks",
    ),
)
"""A table, a column of it, and the values of that column which are still in use. Users come before what they use."""


@dataclass(frozen=True)
class Pruning:
    """A result goes when it meets every condition that is given."""

    tests: Collection[str]
    before: str | None = None
    """ISO 8601, UTC."""
    keep: int | None = None
    """How many of the latest results stay, for each test and identity."""

    def doomed(self, rows: Rows) -> list[int]:
        """By age or number, the last accepted result never goes: ``--npuprof-against=history`` starts from it."""
        doomed: list[int] = []
        for test, name in rows.all("SELECT id, name FROM _tests"):
            if name not in self.tests:
                continue
            by_identity = defaultdict(list)
            for identity, *result in rows.all(
                "SELECT identity_id, r.id, accepted, started FROM _results r JOIN _sessions s ON s.id = session_id"
                " WHERE test_id = ? ORDER BY started DESC, r.id DESC",
                test,
            ):
                by_identity[identity].append(result)
            for results in by_identity.values():
                whole_test = self.before is None and self.keep is None
                anchor = None if whole_test else next((result for result, accepted, _ in results if accepted), None)
                doomed += [
                    result
                    for result, _, started in results[self.keep or 0 :]
                    if result != anchor and (self.before is None or started < self.before)
                ]
        return doomed


def prune(path: Path, pruning: Pruning, *, dry_run: bool = False) -> int:
    """Return how many results went, or would go. The file shrinks."""
    if dry_run:
        with reading(path) as rows:
            return len(pruning.doomed(rows))
    with writing(path, check=True) as rows:
        if not (doomed := pruning.doomed(rows)):
            return 0
        rows.connection.executemany("DELETE FROM _results WHERE id = ?", zip(sorted(doomed), strict=True))
        for table, column, in_use in _UNUSED:
            rows.connection.execute(f"DELETE FROM {table} WHERE {column} NOT IN ({in_use})")
    with explained(path), closing(connect(path, "rw")) as connection:
        connection.execute("VACUUM")
    return len(doomed)
