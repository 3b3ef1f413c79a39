"""A pytest plugin that reports which marked tests exist, and where it cannot be sure. See ``orphans``."""

from __future__ import annotations

import json
from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--npuprof-census", type=Path, help="Write the marked tests to this file.")


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_Census(config.getoption("npuprof_census")))


def _is_measured(item: pytest.Item) -> bool:
    """Asking for the fixture, even through another fixture, marks a test too."""
    return item.get_closest_marker("npu_profile") is not None or "npu_profile" in getattr(item, "fixturenames", ())


class _Census:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._items: list[tuple[str, pytest.Item]] = []
        self._collected: list[str] = []
        self._unsure: dict[str, str] = {}

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.passed:
            self._collected.append(report.nodeid)
        else:
            self._unsure[report.nodeid] = "is skipped here" if report.skipped else "fails to collect"

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        """Comes before ``-k``, ``-m`` and plugins deselect anything."""
        self._items.append((item.nodeid, item))
        if any(str(mark.kwargs.get("reason")).startswith("got empty parameter set") for mark in item.iter_markers()):
            self._unsure[item.nodeid.rpartition("[")[0] or item.nodeid] = "has no parameters here"

    def pytest_collection_finish(self) -> None:
        # A conftest.py may have added markers, or changed ids, since the items were collected.
        marked = [name for first, i in self._items if _is_measured(i) for name in (first, i.nodeid)]
        census = {"marked": marked, "collected": self._collected, "unsure": self._unsure}
        self._path.write_text(json.dumps(census), encoding="ascii")
