"""``perfguard bisect``."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import click

from perfguard.cli.ab import PASSES_ARGUMENTS_ON, bench_options, open_bench, publish
from perfguard.cli.common import EXIT_OK, EXIT_REGRESSED, EXIT_UNDECIDED, exit_code, project_settings

if TYPE_CHECKING:
    from perfguard.revisions.search import Search


@click.command(context_settings=PASSES_ARGUMENTS_ON)
@click.argument("good")
@click.argument("bad")
@bench_options
def bisect(
    good: str, bad: str, pytest_arguments: tuple[str, ...], build: str | None, as_json: bool, **options: object
) -> None:
    """Find the first commit at which a test got slower.

    Commits between GOOD and BAD are compared with GOOD in temporary git worktrees, and those that cannot be judged
    are skipped. Arguments after BAD go to pytest. Exits with 1 when the commit is found, and with 0 when BAD is
    not slower.
    """
    from perfguard.model.result import Revision
    from perfguard.revisions.repository import find_commit
    from perfguard.revisions.search import search

    settings = project_settings(**options)
    with open_bench(settings, pytest_arguments, build) as bench:
        first, last = (find_commit(bench.checkout, name) for name in (good, bad))
        found = search(bench, first, last)
    shown = found.candidates[0] if found.candidates else last
    publish(found.results, Revision(shown.hash, committed=shown.date), settings, as_json=as_json, extra=_keys(found))
    if found.candidates:
        code = EXIT_REGRESSED if len(found.candidates) == 1 else EXIT_UNDECIDED
        conclusion = _conclusion(found, bad)
    elif (code := exit_code(result.verdict for result in found.results)) == EXIT_OK:
        conclusion = f"{bad} is not slower than {good}, so there is nothing to find."
    else:
        code = EXIT_UNDECIDED
        conclusion = f"No test could be shown to be good at {good} and slow at {bad}, so there is nothing to bisect."
    click.echo(f"\n{conclusion}", err=as_json)
    sys.exit(code)


def _keys(found: Search) -> dict[str, Any]:
    return {
        "commit": found.candidates[0].hash if len(found.candidates) == 1 else None,
        "candidates": [commit.hash for commit in found.candidates],
        "steps": [{"commit": step.commit.hash, "outcome": step.outcome, "reason": step.reason} for step in found.steps],
    }


def _conclusion(found: Search, bad: str) -> str:
    slow, *skipped = found.candidates
    if skipped:
        reasons = {step.commit: step.reason for step in found.steps}
        lines = [f"The first slow commit is one of these {len(found.candidates)}:", f"  {slow} (slow)"]
        lines += [f"  {commit} (skipped: {reasons[commit]})" for commit in skipped]
    else:
        lines = [f"The first slow commit is {slow}", f"  by {slow.author}, {slow.date[:10]}"]
    for result in found.results:
        findings = result.comparison.findings
        operators = ", ".join(dict.fromkeys(finding.operator for finding in findings if finding.operator))
        lines.append(f"  {result.id}: {operators or findings[0].metric}")
    if found.later:
        command = f"perfguard bisect {slow.hash[:10]} {bad}"
        lines.append(f"Also slow at {bad}, and perhaps for a later commit (`{command}`): {', '.join(found.later)}")
    return "\n".join(lines)
