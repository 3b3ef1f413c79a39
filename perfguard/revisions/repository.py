"""Questions to the user's git repository."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from perfguard.errors import PerfguardError, UsageError

# Set inside git hooks. They would aim commands for a worktree at the user's own index.
_LOCATING_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


@dataclass(frozen=True)
class Commit:
    hash: str
    subject: str
    author: str
    date: str
    """ISO 8601."""

    def __str__(self) -> str:
        return f"{self.hash[:10]} {self.subject}"


def plain_environment() -> dict[str, str]:
    """Return this process's environment, without what ties git to one checkout."""
    return {name: value for name, value in os.environ.items() if name not in _LOCATING_VARIABLES}


def git(folder: Path, *arguments: str | Path) -> str:
    """Return what a git command prints. It runs no hooks, and signals from the terminal reach it only through us."""
    command = ["git", "--no-optional-locks", "-c", f"core.hooksPath={os.devnull}", *map(str, arguments)]
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=plain_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            start_new_session=True,
        )
    except OSError as error:
        raise PerfguardError(f"Cannot run git in {folder}: {error.strerror}. Check that git is installed.") from None
    if done.returncode:
        raise PerfguardError(f"`git {arguments[0]}` failed in {folder}: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout)


def checkout_around(folder: Path) -> Path:
    """Return the top folder of the checkout."""
    try:
        return Path(git(folder, "rev-parse", "--show-toplevel").rstrip("\n")).resolve()
    except PerfguardError as error:
        raise UsageError(f"This command needs a git checkout. {error}") from None


def find_commit(checkout: Path, name: str) -> Commit:
    """Return the commit that a hash, branch, tag or ``HEAD~2`` stands for."""
    if name.startswith("-"):
        raise UsageError(f"{name} stands where a commit should. Name the commits first, then pytest's arguments.")
    try:
        full = git(checkout, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}").strip()
        text = git(checkout, "rev-list", "--max-count=1", "--format=%s%x00%an%x00%cI", full, "--")
        subject, author, date = text.partition("\n")[2].rstrip("\n").split("\0")
    except (PerfguardError, ValueError):
        shallow = git(checkout, "rev-parse", "--is-shallow-repository").strip() == "true"
        advice = "This clone is shallow: run `git fetch --unshallow`." if shallow else "Check the name, or fetch it."
        raise UsageError(f"{checkout} has no commit {name!r}. {advice}") from None
    return Commit(full, _printable(subject), _printable(author), date)


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def is_ancestor(checkout: Path, older: Commit, newer: Commit) -> bool:
    return not git(checkout, "rev-list", "--max-count=1", older.hash, f"^{newer.hash}", "--").strip()


def suspects(checkout: Path, bad: str, good: Iterable[str]) -> list[str]:
    """Return the commits that ``bad`` has and no good one has, those that best halve them first."""
    lines = git(checkout, "rev-list", "--bisect-all", bad, *(f"^{commit}" for commit in good), "--").splitlines()
    return [line.split()[0] for line in lines]
