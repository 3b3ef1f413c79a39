"""One version of the project, checked out and built, ready to be run."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from perfguard import processes
from perfguard.errors import PerfguardError
from perfguard.measure.devices import DEVICE_VARIABLE
from perfguard.model import wire
from perfguard.revisions.exchange import ORDER_VARIABLE, Answer, Order, Standing
from perfguard.revisions.isolation import Isolation
from perfguard.revisions.repository import Commit
from perfguard.revisions.worktrees import worktree

_PYTEST_RAN = (0, 1, 5)  # Passed, failed, found no tests.
_PYTEST_USAGE = 4


class SideError(PerfguardError):
    """A side could not be built or run. Its first line can stand alone."""


class SideUsageError(SideError):
    """pytest refused its arguments or the configuration."""


@dataclass
class Bench:
    """What all sides of one command share."""

    checkout: Path
    root: Path
    """The project's folder, which is the checkout or lies in it."""
    start: Path
    """Where the command was typed."""
    scratch: Path
    pytest_arguments: Sequence[str]
    build: str | None
    max_runs: int
    say: Callable[[str], None]
    """Shows progress."""
    device: int | None = None
    """That of the first run, and so of all."""

    @contextmanager
    def side(self, commit: Commit | None) -> Iterator[Side]:
        """Check out and build a commit, or with None the working tree."""
        folder = Path(tempfile.mkdtemp(prefix="side-", dir=self.scratch))
        tree = folder / "tree" / self.checkout.name
        with worktree(self.checkout, commit.hash if commit else None, tree):
            side = Side(self, commit, tree, folder)
            if self.build:
                side.build(self.build)
            yield side


class Side:
    """A worktree, and the processes that run in it."""

    def __init__(self, bench: Bench, commit: Commit | None, tree: Path, folder: Path) -> None:
        self.commit = commit
        self.name = commit.hash[:10] if commit else "the working tree"
        self._bench, self._tree, self._folder = bench, tree, folder
        self._isolation = Isolation(bench.checkout, bench.root, tree, folder)
        self._log = folder / "log"
        self._start = tree / bench.start.relative_to(bench.checkout)
        self._start.mkdir(parents=True, exist_ok=True)

    def build(self, command: str) -> None:
        self._bench.say(f"building {self.name}")
        if status := self._run(["/bin/sh", "-c", command], {}):
            raise self._failure(f"The build of {self.name} {processes.describe_exit(status)}.")
        self._isolation.strays()  # A build may use the checkout's tools.

    def measure(
        self, only: list[str] | None, standings: dict[str, Standing] | None = None, suite_size: int | None = None
    ) -> Answer:
        """Take one run of each test in a fresh pytest, and judge those that have a standing."""
        bench, order_file, answer_file = self._bench, self._folder / "order", self._folder / "answer"
        order = Order(
            str(answer_file), str(self._log), only, standings or {}, bench.max_runs, suite_size, self._absent()
        )
        order_file.write_text(wire.dumps(order), encoding="utf-8")
        answer_file.unlink(missing_ok=True)
        variables = {ORDER_VARIABLE: str(order_file)}
        if bench.device is not None:
            variables[DEVICE_VARIABLE] = str(bench.device)
        status = self._run([sys.executable, "-m", "pytest", *self._arguments()], variables)
        if status not in _PYTEST_RAN or not answer_file.exists():
            raise self._failure(f"pytest {processes.describe_exit(status)} in {self.name}.", status)
        if strays := self._isolation.strays():
            raise SideError(
                f"The tests of {self.name} ran code from your checkout, not their own: {', '.join(strays[:3])}.\n"
                "Load it by a path relative to the code that needs it, and make it with --build if it is built."
            )
        answer = wire.loads(answer_file.read_text(encoding="utf-8"), Answer)
        if bench.device is not None and answer.device != bench.device:
            raise SideError(f"Device {bench.device}, on which the first run was taken, is gone. Run the command again.")
        bench.device = answer.device
        return answer

    def _absent(self) -> list[str]:
        def exists(folder: Path, argument: str) -> bool:
            return os.path.lexists(folder / argument.partition("::")[0])

        there = (argument for argument in self._bench.pytest_arguments if exists(self._bench.start, argument))
        return [argument for argument in map(self._isolation.argument, there) if not exists(self._start, argument)]

    def _arguments(self) -> list[str]:
        given = [self._isolation.argument(argument) for argument in self._bench.pytest_arguments]
        end = given.index("--") if "--" in given else len(given)
        ours = [
            "--npuprof=",
            "--npuprof-against=none",
            "--npuprof-keep=none",
            f"--npuprof-dir={self._folder / 'npuprof'}",
            f"--npuprof-baselines={self._folder / 'baselines'}",
            f"--npuprof-report={self._folder / 'report.json'}",
            "--continue-on-collection-errors",
        ]
        return ["-p", "perfguard.revisions.probe", *given[:end], *ours, *given[end:]]

    def _run(self, argv: list[str], variables: dict[str, str]) -> int:
        environment = {**self._isolation.environment, **variables, "PWD": str(self._start)}
        self._log.write_bytes(b"")
        with (
            self._log.open("ab") as log,
            processes.spawn(argv, cwd=self._start, env=environment, stdout=log, stderr=subprocess.STDOUT) as process,
        ):
            return process.wait()

    def _failure(self, text: str, status: int | None = None) -> SideError:
        log = self._log.read_text(errors="replace")
        if (hang := log.rfind("Timeout (")) >= 0 and "(most recent call first)" in log[hang:]:
            text = f"A test of {self.name} hung and was stopped. If it needs longer, raise --npuprof-timeout."
            self._log.write_text("\n".join(log[hang:].splitlines()[:8]))
        kind = SideUsageError if status == _PYTEST_USAGE else SideError
        return kind(text + processes.last_lines(self._log).replace(f"{self._tree}/", ""))
