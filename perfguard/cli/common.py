"""What the commands share: exit codes, options, settings and JSON output."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from perfguard.settings.values import Settings

EXIT_OK = 0
EXIT_REGRESSED = 1
EXIT_USAGE = 2
EXIT_UNDECIDED = 3

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON alone on stdout.")
dir_option = click.option("--dir", "folder", metavar="PATH", help="The folder of history.db [default: .npuprof].")


def exit_code(verdicts: Iterable[str]) -> int:
    """Return the exit code for some verdicts. Having none is not a pass."""
    found = set(verdicts)
    if "regressed" in found:
        return EXIT_REGRESSED
    return EXIT_OK if found and found <= {"passed", "improved"} else EXIT_UNDECIDED


def project_settings(**options: object) -> Settings:
    """Return the settings of the project around the working folder, under the options that were given."""
    from perfguard.settings.file import read_settings
    from perfguard.settings.root import find_root
    from perfguard.settings.values import ALL_KEYS

    given = {key.replace("_", "-"): value for key, value in options.items() if value not in (None, (), {})}
    here = Path.cwd()
    return read_settings(find_root(here)).overridden_by(given, "the command line", keys=ALL_KEYS, base=here)


def print_json(document: object) -> None:
    """Print strict JSON."""
    click.echo(json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False))
