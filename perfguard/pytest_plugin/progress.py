"""Showing that rounds are going on."""

from __future__ import annotations

import sys

import pytest


class Progress:
    """A line for each round, and a mark for each run. A worker has no terminal, and writes lines to stderr."""

    def __init__(self, config: pytest.Config) -> None:
        self._worker = getattr(config, "workerinput", {}).get("workerid")
        quiet = self._worker or config.get_verbosity() < -1
        self._terminal = None if quiet else config.pluginmanager.get_plugin("terminalreporter")
        self._writer = None if self._terminal is None else config.get_terminal_writer()
        self._begun = False

    def line(self, text: str) -> None:
        if self._worker:
            print(f"\n[{self._worker}] npuprof: {text}", file=sys.stderr, flush=True)
        elif self._terminal:
            self._terminal.ensure_newline()
            self._begun = True
            self.close()
            self._terminal.write(f"npuprof: {text}", flush=True)

    def tick(self) -> None:
        if self._terminal:
            self._terminal.write("+", flush=True)

    def close(self) -> None:
        """End the line, so that pytest's own progress goes on from a new one."""
        if self._begun and self._writer and self._writer.width_of_current_line:
            self._writer.line()
