"""``python -m perfguard``."""

from perfguard.cli.main import main

main(prog_name="perfguard")
