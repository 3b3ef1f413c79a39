"""What ``baseline``, ``history`` and ``report`` share: choosing tests, and showing stored things."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

import click

from perfguard.cli.common import print_json
from perfguard.errors import PerfguardError, UsageError, nearest

if TYPE_CHECKING:
    from perfguard.gate.moves import Moves
    from perfguard.model.comparison import OperatorChange
    from perfguard.model.identity import Identity
    from perfguard.model.result import Revision

_MOST_OPERATORS = 5
_MOST_NAMED = 10

dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would go, and change nothing.")
identity_option = click.option(
    "--identity",
    "wanted",
    metavar="NAME=VALUE",
    multiple=True,
    help="Only where this part of the identity has this value, as in chip=910B2. Repeatable.",
)


def has_identity(identity: Identity, wanted: Sequence[str]) -> bool:
    """Whether an identity meets every ``--identity``. A value may be a glob."""
    fields = identity.fields()
    pairs = [text.partition("=") for text in wanted]
    for name, equals, _ in pairs:
        if not equals:
            raise UsageError(f"A part of an identity is written NAME=VALUE, as in chip=910B2, not {name!r}.")
    return all(name in fields and fnmatchcase(fields[name], value) for name, _, value in pairs)


def is_under(test_id: str, prefix: str) -> bool:
    """Whether ``prefix`` is the test, or its family of parameters, its class, its file or a folder of it."""
    return test_id == prefix or test_id.startswith((f"{prefix}[", f"{prefix}::", f"{prefix}/"))


def choose_tests(test_ids: Sequence[str], pattern: str | None, *, loosely: bool = True) -> list[str]:
    """Return the tests that an id, a family, a file, a folder or a glob names; ``loosely``, also a part of an id."""
    if pattern is None:
        return list(test_ids)
    from perfguard.store.values import plain_text

    pattern = plain_text(pattern).removeprefix("./").removesuffix("/")
    chosen = [test for test in test_ids if is_under(test, pattern)] or [t for t in test_ids if fnmatchcase(t, pattern)]
    if loosely:
        by_name = [test for test in test_ids if test.endswith(f"::{pattern}")]
        chosen = chosen or by_name or [test for test in test_ids if pattern in test]
    if not chosen:
        advice = suggestion(pattern, test_ids, "history list --tests")
        raise PerfguardError(f"The history has no test that matches {pattern!r}. {advice}")
    return chosen


def suggestion(typed: str, test_ids: Sequence[str], listing_command: str) -> str:
    """Return the nearest id; where there is none and there are many, the command that lists them."""
    advice = nearest(typed, test_ids)
    listed_all = len(test_ids) > _MOST_NAMED and advice.startswith("Choose")
    return f"`perfguard {listing_command}` shows the ids." if listed_all else advice


def echo(*lines: str) -> None:
    """Print lines that may hold other people's text."""
    from perfguard.report.text.layout import finished
    from perfguard.report.wording import plain

    click.echo(finished(map(plain, lines)))


def table(rows: Iterable[Sequence[str]], align: str, indent: str = "") -> list[str]:
    """Return the lines of a header and its rows. ``align`` has ``<`` or ``>`` for each column."""
    from perfguard.report.text.layout import columns
    from perfguard.report.wording import plain

    return [indent + line for line in columns([[plain(cell) for cell in row] for row in rows], align)]


def echo_json(**members: object) -> None:
    from perfguard.store.values import plain_text

    def printable(value: object) -> object:
        if isinstance(value, dict):
            return {printable(key): printable(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [printable(item) for item in value]
        return plain_text(value) if isinstance(value, str) else value

    print_json(printable({"format": 1, **members}))


def about_test(test_id: str, identity: Identity) -> dict[str, Any]:
    from perfguard.store.values import identity_document

    return {"id": test_id, "identity": identity_document(identity)}


def short_commit(commit: str | None) -> str:
    """Shorten a hash, and leave any other name whole."""
    return "-" if not commit else commit[:8] if len(commit) in (40, 64) else commit


def revision_label(revision: Revision) -> str:
    return short_commit(revision.commit) + ("+dirty" if revision.dirty else "")


def short_time(iso_time: str | None) -> str:
    return iso_time[:16].replace("T", " ") if iso_time else "-"


def moves_document(moves: Moves) -> dict[str, Any]:
    return {
        "operators": [
            {
                "operator": change.operator.label,
                "input_shapes": change.operator.input_shapes,
                "input_dtypes": change.operator.input_dtypes,
                "rank": change.rank,
                "baseline": change.before.time_us if change.before else None,
                "current": change.after.time_us if change.after else None,
                "added_us": change.added_us,
                "source": change.source,
                "causes": change.causes,
            }
            for change in moves.operators
        ],
        "differences": {name: {"baseline": old, "current": new} for name, (old, new) in moves.differences.items()},
    }


def moves_lines(moves: Moves) -> list[str]:
    """Return the operators that moved most, the likely cause for the first, and versions that differ."""
    lines = []
    if shown := moves.operators[:_MOST_OPERATORS]:
        several = len({change.rank for change in moves.operators}) > 1
        header = ["operator", "inputs", "rank", "calls", "before", "after", "added", "source"]
        lines += table([header, *(_operator_row(change, with_rank=several) for change in shown)], "<<>>>>><", "  ")
        if more := len(moves.operators) - len(shown):
            lines.append(f"  ... and {more} more")
        lines += [f"  {cause}" for cause in shown[0].causes]
    return lines + [
        f"  {name}: {old or 'not set'} -> {new or 'not set'}" for name, (old, new) in moves.differences.items()
    ]


def _operator_row(change: OperatorChange, *, with_rank: bool) -> list[str]:
    from perfguard.model.units import format_quantity
    from perfguard.report.wording import before_after, shorten, signed

    sides = (change.before, change.after)
    shapes, dtypes = change.operator.input_shapes, dict.fromkeys((change.operator.input_dtypes or "").split(";"))
    return [
        shorten(change.operator.label, 40),
        f"[{shorten(shapes, 40)}] {'/'.join(dtypes)}" if shapes else "",
        str(change.rank) if with_rank else "",
        before_after(change.before.calls if change.before else 0, change.after.calls if change.after else 0),
        *(format_quantity(side.time_us if side else None, "us") for side in sides),
        signed(change.added_us, "us"),
        change.source or "",
    ]
