"""What a marked test is called, and what its markers ask for."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from perfguard.errors import PerfguardError, UsageError
from perfguard.settings.values import MARKER_KEYS, Settings


@contextmanager
def usage_errors() -> Iterator[None]:
    """Show our errors as pytest shows its own usage errors."""
    try:
        yield
    except PerfguardError as error:
        raise pytest.UsageError(f"npuprof: {error}") from None


def identify(item: pytest.Item, root: Path) -> str:
    """Return the node id as it is from the project's folder, and without what xdist appends to it."""
    chain = item.listchain()
    last_file = max((index for index, node in enumerate(chain) if isinstance(node, pytest.File)), default=None)
    if last_file is None or not item.path.is_relative_to(root):
        return item.nodeid
    return "::".join((item.path.relative_to(root).as_posix(), *(node.name for node in chain[last_file + 1 :])))


def source_of(item: pytest.Item, root: Path) -> str:
    """Return the test's ``file:line``."""
    line = item.location[1]
    return os.path.relpath(item.path, root) + ("" if line is None else f":{line + 1}")


def with_markers(item: pytest.Item, settings: Settings) -> Settings:
    """Return the settings under the item's markers; the nearest marker wins. Raises UsageError."""
    for node, mark in reversed(list(item.iter_markers_with_node("npu_profile"))):
        if not mark.args and not mark.kwargs:
            continue
        where = f"the marker at {source_of(item, settings.root)}"
        if node is not item:
            where = f"the marker of {node.nodeid or 'the session'}"
        if mark.args:
            raise UsageError(f"In {where}: npu_profile takes keyword arguments only: {', '.join(MARKER_KEYS)}.")
        settings = settings.overridden_by(mark.kwargs, where, keys=MARKER_KEYS)
    return settings
