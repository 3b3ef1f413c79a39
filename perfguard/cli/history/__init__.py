"""``perfguard history``."""

import click

from perfguard.cli.history.analysis import changes, noise
from perfguard.cli.history.browsing import list_, show
from perfguard.cli.history.upkeep import import_, merge, prune

history = click.Group(
    "history",
    [list_, show, changes, noise, import_, merge, prune],
    help="Read and keep the history of all runs, .npuprof/history.db.",
)
