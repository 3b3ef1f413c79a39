"""What ``--npuprof-against=history`` compares with: recent good runs at or before the merge base."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from statistics import median

from perfguard.model.result import Baseline
from perfguard.store.history.database import reading
from perfguard.store.history.result_rows import run_ids
from perfguard.store.history.rows import Rows
from perfguard.store.history.run_rows import read_identity, read_run
from perfguard.store.history.sessions import Session, read_sessions
from perfguard.store.lineage import OUT_OF_SIGHT, Lineage, read_lineage

_GOOD = ("passed", "improved", "new", "incomparable")
"""Not ``inconclusive``: it is past a limit, and would let a slowdown into the reference step by step."""
_WINDOW = 10
_ENOUGH_RUNS = 5
_LEAST_CREEP = 0.005

_Order = tuple[float, str, bool, str]


@dataclass(frozen=True)
class _Standing:
    """What a session's results may be used for, each with the session's place in time if so."""

    session: Session
    as_accepted: _Order | None
    as_good: _Order | None
    on_trunk: bool


@dataclass(frozen=True)
class _Candidate:
    order: _Order
    result: int
    level: float
    """The logarithm of the device time."""
    standing: _Standing


class References(Mapping[str, list[Baseline]]):
    """By test id, one baseline for each identity that has usable runs. A test without any is not a key."""

    def __init__(self, path: Path, root: Path) -> None:
        self._path = path
        self._root = root
        self._found: dict[str, list[Baseline]] = {}

    def __getitem__(self, test_id: str) -> list[Baseline]:
        if test_id not in self._found:
            self._found[test_id] = self._read(test_id) if self._standings else []
        if not self._found[test_id]:
            raise KeyError(test_id)
        return self._found[test_id]

    def __iter__(self) -> Iterator[str]:
        if not self._standings:
            return iter(())
        with reading(self._path) as rows:
            names = [name for (name,) in rows.all("SELECT name FROM _tests ORDER BY name")]
        return (name for name in names if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @cached_property
    def _standings(self) -> dict[int, _Standing]:
        if not self._path.exists():
            return {}
        with reading(self._path) as rows:
            sessions = read_sessions(rows)
        return _standings(sessions, read_lineage(self._root))

    def _read(self, test_id: str) -> list[Baseline]:
        accepted: dict[int, list[_Candidate]] = defaultdict(list)
        good: dict[int, list[_Candidate]] = defaultdict(list)
        with reading(self._path) as rows:
            for result, identity, session, verdict, was_accepted, time_us in rows.all(
                "SELECT r.id, identity_id, session_id, verdict, accepted, device_time_us FROM _results r"
                " JOIN _tests t ON t.id = test_id WHERE t.name = ? AND device_time_us > 0",
                test_id,
            ):
                if (standing := self._standings.get(session)) is None:
                    continue
                if was_accepted and standing.as_accepted:
                    accepted[identity].append(_Candidate(standing.as_accepted, result, math.log(time_us), standing))
                elif verdict in _GOOD and standing.as_good:
                    good[identity].append(_Candidate(standing.as_good, result, math.log(time_us), standing))
            return [
                _baseline(rows, test_id, identity, _since_acceptance(accepted[identity], good[identity]))
                for identity in sorted({*accepted, *good})
            ]


def _standings(sessions: Sequence[Session], lineage: Lineage) -> dict[int, _Standing]:
    placed = [(session, place) for session in sessions if (place := lineage.place(session.revision)) is not None]
    reach: dict[str | None, float] = {
        b: lineage.places[tip] for b, tip in lineage.tips.items() if tip in lineage.places
    }
    for session, place in placed:
        reach[session.revision.branch] = max(place, reach.get(session.revision.branch, place))

    standings = {}
    for session, place in placed:
        revision = session.revision
        order = (place, revision.committed or session.started, revision.dirty, session.started)
        named_trunk = revision.branch in lineage.trunks
        on_mainline = place <= lineage.base and place == int(place)
        as_accepted: _Order | None = order
        if revision.branch and not named_trunk and (revision.dirty or not on_mainline):
            # The accepted code arrives with its branch: at the furthest commit of it that this checkout contains.
            arrived = reach[revision.branch] > place or revision.branch == lineage.branch or not on_mainline
            as_accepted = (reach[revision.branch], "~", True, session.started) if arrived else None
        standings[session.row] = _Standing(
            session,
            as_accepted,
            order if place <= lineage.base and not revision.dirty else None,
            on_mainline and (named_trunk or (lineage.base_known and place != OUT_OF_SIGHT)),
        )
    return standings


def _since_acceptance(accepted: list[_Candidate], good: list[_Candidate]) -> list[_Candidate]:
    """Return the last accepted result and the good ones after it, oldest first. The trunk's own are preferred."""
    good = sorted([c for c in good if c.standing.on_trunk] or good, key=lambda c: (c.order, c.result))
    if not accepted:
        return good
    last = max(accepted, key=lambda c: (c.order, c.result))
    return [last, *(candidate for candidate in good if candidate.order > last.order)]


def _window(candidates: list[_Candidate], *, exact: bool) -> list[_Candidate]:
    """Return the last ten results; or an earlier ten that were faster, so that small slowdowns add up.

    Simulated results have no noise, so one stands for ten.
    """
    size = 1 if exact else _WINDOW
    levels = [candidate.level for candidate in candidates]
    ends = [*range(len(levels), size, -size), min(size, len(levels))]
    medians = {end: median(levels[max(end - size, 0) : end]) for end in ends}
    noise = 0.0 if exact or len(levels) < 2 else median(abs(b - a) for a, b in pairwise(levels))
    fastest = min(ends, key=medians.__getitem__)
    end = fastest if medians[len(levels)] - medians[fastest] > max(_LEAST_CREEP, 2 * noise) else len(levels)
    return candidates[max(end - size, 0) : end]


def _baseline(rows: Rows, test_id: str, identity_id: int, candidates: list[_Candidate]) -> Baseline:
    """Take each result's first run, and further ones of them while there are too few to tell the noise."""
    window = _window(candidates, exact=read_identity(rows, identity_id).simulated)
    by_result = [run_ids(rows, candidate.result) for candidate in window]
    further = [run_id for ids in by_result for run_id in ids[1:]]
    chosen = further[: max(_ENOUGH_RUNS - len(window), 0)] + [ids[0] for ids in by_result]
    newest = window[-1].standing.session
    baseline = Baseline(
        test_id,
        tuple(read_run(rows, run_id) for run_id in chosen),
        commit=newest.revision.commit,
        date=newest.started,
        kept_in="the history",
    )
    if window[-1] is not candidates[-1]:
        return replace(baseline, reason="Later runs were slower, and none of them was accepted.")
    return baseline
