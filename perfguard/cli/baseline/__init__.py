"""``perfguard baseline``."""

import click

from perfguard.cli.baseline.diff import diff
from perfguard.cli.baseline.update import update
from perfguard.cli.baseline.upkeep import list_, prune, rename

baseline = click.Group(
    "baseline",
    [update, list_, diff, rename, prune],
    help="Keep baselines/, the committed figures that tests are compared with.",
)
