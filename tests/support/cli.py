"""Running the real command line."""

from click.testing import CliRunner

from perfguard.cli.main import main


def run_perfguard(*arguments):
    """Run ``perfguard`` in this process. A traceback fails the test."""
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
