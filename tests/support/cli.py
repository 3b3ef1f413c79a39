"""Running the real command line."""

import inspect

from click.testing import CliRunner

from perfguard.cli.main import main


def run_perfguard(*arguments):
    """Run ``perfguard`` in this process. A traceback fails the test."""
    apart = {"mix_stderr": False} if "mix_stderr" in inspect.signature(CliRunner).parameters else {}  # click 8.1
    return CliRunner(**apart).invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
