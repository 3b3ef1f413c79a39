"""A session: the results of one pytest run or one command, with the revision that they measured."""

from __future__ import annotations

from dataclasses import dataclass

from perfguard.model.result import Report, Revision
from perfguard.store.history.result_rows import read_result, write_result
from perfguard.store.history.rows import Rows


@dataclass(frozen=True)
class Session:
    """A stored report, without its results."""

    row: int
    id: str
    started: str
    revision: Revision


def write_report(rows: Rows, report: Report) -> None:
    revision = report.revision
    session_id = rows.insert(
        "_sessions",
        name=report.id,
        started=report.started,
        git_commit=revision.commit,
        branch=revision.branch,
        committed=revision.committed,
        dirty=revision.dirty,
    )
    for result in report.results:
        write_result(rows, session_id, result)


def read_sessions(rows: Rows) -> list[Session]:
    """Return all sessions, oldest first."""
    query = "SELECT id, name, started, git_commit, branch, committed, dirty FROM _sessions ORDER BY started, id"
    return [
        Session(row, name, started, Revision(commit, branch, committed, bool(dirty)))
        for row, name, started, commit, branch, committed, dirty in rows.all(query)
    ]


def read_report(rows: Rows, session: Session) -> Report:
    found = rows.all("SELECT id FROM _results WHERE session_id = ? ORDER BY id", session.row)
    results = tuple(read_result(rows, result_id) for (result_id,) in found)
    return Report(session.id, session.started, results, session.revision)


def count_verdicts(rows: Rows, session: Session) -> dict[str, int]:
    return dict(rows.all("SELECT verdict, count(*) FROM _results WHERE session_id = ? GROUP BY verdict", session.row))
