"""``perfguard baseline update``."""

from __future__ import annotations

import signal
import subprocess
import sys

import click

from perfguard.cli.common import EXIT_OK, EXIT_REGRESSED, EXIT_UNDECIDED, EXIT_USAGE

PASSES_ARGUMENTS_ON = {"ignore_unknown_options": True, "help_option_names": ["--help"]}
"""With ``-h`` among its own options, click would take that letter out of pytest's ``-khash``."""

pytest_arguments = click.argument("arguments", metavar="[PYTEST ARGS]...", nargs=-1, type=click.UNPROCESSED)

_BY_PYTEST_CODE = {0: EXIT_OK, 1: EXIT_REGRESSED, 2: EXIT_USAGE, 4: EXIT_USAGE}
"""pytest's 2 is a collection error and its 4 a usage error. A crash, or no tests, is "could not judge"."""


@click.command("update", context_settings=PASSES_ARGUMENTS_ON)
@click.option("--reason", metavar="TEXT", help="Why worse figures are acceptable. It is kept in the baseline.")
@pytest_arguments
def update(reason: str | None, arguments: tuple[str, ...]) -> None:
    """Measure tests with pytest, and make the figures their baselines.

    Without --npuprof=SWITCHES each test is measured as it was before. Tests that are skipped, deselected or fail,
    and other chips, keep what they have. The exit code is 1 if a test failed or a worse figure had no reason.
    """
    own = ["--npuprof-update", *([] if reason is None else [f"--npuprof-reason={reason}"])]
    # In our process group and on our terminal, so that Ctrl-C and --pdb work as they do with pytest itself.
    with subprocess.Popen([sys.executable, "-m", "pytest", *own, *arguments]) as process:
        interrupted = []
        previous = {
            signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: interrupted.append(True)),
            signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: process.terminate()),
        }
        try:
            status = process.wait()
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
    if interrupted and status:
        raise KeyboardInterrupt
    sys.exit(_BY_PYTEST_CODE.get(status, EXIT_UNDECIDED))
