"""What git knows about the code under test. Without git, or outside a repository, it knows nothing."""

from __future__ import annotations

import os
import subprocess
from datetime import datetime, timezone
from pathlib import Path

from perfguard.errors import PerfguardError
from perfguard.model.result import Revision

_TIMEOUT_S = 120
_CI_BRANCHES = {
    "GITHUB_SHA": ("GITHUB_HEAD_REF", "GITHUB_REF_NAME"),
    "CI_COMMIT_SHA": ("CI_COMMIT_REF_NAME",),
    "GIT_COMMIT": ("CHANGE_BRANCH", "BRANCH_NAME", "GIT_BRANCH"),
}
"""The variable in which a CI system names the commit it checked out, and those that name its branch."""


def git_bytes(root: Path, *arguments: str) -> bytes | None:
    """Return what a git command prints, or None if it fails."""
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=root,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_S,
        )
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
    return done.stdout if done.returncode == 0 else None


def git(root: Path, *arguments: str) -> str:
    """Return what a git command prints as text, which is empty if it fails."""
    return (git_bytes(root, *arguments) or b"").decode(errors="replace").strip()


def commit_named(root: Path, name: str) -> Revision | None:
    """Return the commit that a hash, branch, tag or ``HEAD~2`` stands for, with its time."""
    commit = "" if name.startswith("-") else git(root, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
    found = git(root, "rev-list", "--timestamp", "--max-count=1", commit, "--").split() if commit else []
    return Revision(found[1], committed=iso_time(int(found[0]))) if found else None


def revision(root: Path) -> Revision:
    """Return where the checkout stands. It is dirty when a tracked file has uncommitted changes."""
    head = commit_named(root, "HEAD")
    if head is None or head.commit is None:
        return Revision()
    dirty = bool(git(root, "status", "--porcelain", "--untracked-files=no", "--ignore-submodules=untracked"))
    return Revision(head.commit, current_branch(root, head.commit), head.committed, dirty)


def current_branch(root: Path, head: str) -> str | None:
    """Return the branch that is checked out. CI systems detach the head, and name the branch in the environment."""
    if ref := git(root, "symbolic-ref", "--quiet", "HEAD"):
        return ref.removeprefix("refs/heads/")
    for checked_out, names in _CI_BRANCHES.items():
        if os.environ.get(checked_out) == head:
            for branch in filter(None, map(os.environ.get, names)):
                return branch.removeprefix("origin/")
    return None


def files_at(root: Path, name: str, folder: Path) -> dict[str, bytes]:
    """Return the JSON files that a folder held at a commit, by their path within it. Raises PerfguardError."""
    top = Path(git(root, "rev-parse", "--show-toplevel"))
    if not top.is_absolute() or not folder.resolve().is_relative_to(top):
        raise PerfguardError(f"{folder} is not in a git repository, so there is no {name} to compare it with.")
    if (found := commit_named(root, name)) is None:
        raise PerfguardError(f"git knows no commit {name!r} here. Check the spelling, or fetch it.")
    tree = f"{found.commit}:{'/'.join(folder.resolve().relative_to(top).parts)}"
    listed = git_bytes(top, "ls-tree", "-r", "-z", tree) or b""
    entries = (os.fsdecode(line).partition("\t") for line in listed.split(b"\0"))
    return {
        path: git_bytes(top, "cat-file", "blob", about.split()[2]) or b""
        for about, _, path in entries
        if path.endswith(".json")
    }


def iso_time(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat()
