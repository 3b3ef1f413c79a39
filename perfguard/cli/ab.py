"""``perfguard ab``, and what ``perfguard bisect`` shares with it."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from perfguard.cli.common import EXIT_UNDECIDED, EXIT_USAGE, exit_code, json_option, print_json, project_settings
from perfguard.errors import PerfguardError, UsageError

if TYPE_CHECKING:
    from perfguard.model.result import Result, Revision
    from perfguard.revisions.side import Bench
    from perfguard.settings.values import Settings

# No -h, which click would also find in pytest's -kmatch.
PASSES_ARGUMENTS_ON = {"ignore_unknown_options": True, "help_option_names": ["--help"]}
_OPTIONS = (
    click.argument("pytest_arguments", metavar="[PYTEST ARGS]", nargs=-1, type=click.UNPROCESSED),
    click.option("--build", metavar="COMMAND", help="A shell command to run in each worktree before its tests."),
    click.option("--npuprof-runs", "runs", metavar="N", help="The most runs of each side [default: 5]."),
    click.option("--npuprof-report", "report", metavar="PATH", multiple=True, help="Write a report. Repeatable."),
    click.option("--npuprof-dir", "dir", metavar="PATH", help="The folder for plots [default: .npuprof]."),
    json_option,
)
_OF_BASELINES = ("--npuprof-update", "--npuprof-reason", "--npuprof-against", "--npuprof-baselines")
_MOST_EXPLAINED = 10


def bench_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@contextmanager
def open_bench(settings: Settings, pytest_arguments: Sequence[str], build: str | None) -> Iterator[Bench]:
    """Check all that can be checked before a run. A side that then cannot be run ends the command as undecided."""
    from perfguard.registry import Registry
    from perfguard.report.writing import check_paths
    from perfguard.revisions.isolation import check_build
    from perfguard.revisions.repository import checkout_around
    from perfguard.revisions.side import Bench, SideError, SideUsageError
    from perfguard.revisions.worktrees import scratch_folder

    for argument in pytest_arguments:
        if (option := argument.partition("=")[0]) in _OF_BASELINES:
            raise UsageError(f"Leave out {option}: this command reads and writes no baselines.")
    check_build(build or "")
    check_paths(settings.report, Registry.installed())
    here = Path.cwd().resolve()
    checkout = checkout_around(here)
    with scratch_folder(checkout) as scratch:
        try:
            yield Bench(checkout, settings.root, here, scratch, pytest_arguments, build, settings.runs, _say)
        except SideError as error:
            _say(f"Error: {error}")
            sys.exit(EXIT_USAGE if isinstance(error, SideUsageError) else EXIT_UNDECIDED)


def _say(text: str) -> None:
    click.echo(text, err=True)


def publish(
    results: Sequence[Result], revision: Revision, settings: Settings, *, as_json: bool, extra: dict[str, Any]
) -> None:
    """Draw the plots, print the results and write the reports. ``extra`` goes into the printed JSON."""
    from perfguard.registry import Registry
    from perfguard.report.document import document
    from perfguard.report.text import explain, summary
    from perfguard.report.writing import write_reports
    from perfguard.store.history import new_report

    report = new_report((_with_plots(result, settings.dir) for result in results), revision)
    if as_json:
        print_json(document(report) | extra)
    else:
        for result in [result for result in report.results if result.failed][:_MOST_EXPLAINED]:
            click.echo(f"\n{result.id}\n{explain(result).rstrip()}")
        width = shutil.get_terminal_size().columns
        click.echo(f"\n{summary(report, width=width, colour=sys.stdout.isatty()).rstrip()}")
    if not report.results:
        _say("No test marked npu_profile was measured. Check the paths, -k and -m.")
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        problems = write_reports(report, settings.report, settings.dir, Registry.installed())
    if problems and settings.report:
        raise PerfguardError("\n".join(problems))
    for problem in problems:
        _say(problem)


def _with_plots(result: Result, folder: Path) -> Result:
    from perfguard.report.plots import draw
    from perfguard.store.files import own_folder

    if result.verdict != "regressed":
        return result
    try:
        return replace(result, plots=tuple(map(str, draw(result, own_folder(folder) / "plots"))))
    except PerfguardError as error:
        _say(f"The plots of {result.id} were not drawn: {error}")
        return result


@click.command(context_settings=PASSES_ARGUMENTS_ON)
@click.argument("ref")
@bench_options
def ab(ref: str, pytest_arguments: tuple[str, ...], build: str | None, as_json: bool, **options: object) -> None:
    """Compare the working tree with a commit, by runs that take turns.

    No baseline is needed. Each side runs in a temporary git worktree, the working tree with its uncommitted and
    untracked files. Arguments after REF go to pytest.
    """
    from perfguard.revisions.alternation import Reference, alternate
    from perfguard.revisions.repository import find_commit
    from perfguard.store.git import revision

    settings = project_settings(**options)
    with open_bench(settings, pytest_arguments, build) as bench:
        commit, now = find_commit(bench.checkout, ref), revision(bench.checkout)
        with bench.side(None) as new, bench.side(commit) as old:
            results = [measured.result for measured in alternate(bench, Reference(old), new).values()]
    publish(results, now, settings, as_json=as_json, extra={"ref": commit.hash})
    sys.exit(exit_code(result.verdict for result in results))
