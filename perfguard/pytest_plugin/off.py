"""Marked tests with profiling off: each runs once, with a fixture that measures nothing."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from perfguard.measure.handle import AnyPath, NpuProfile, words_of
from perfguard.pytest_plugin import options

if TYPE_CHECKING:
    from perfguard.measure.meter import Meter

HANDLE = pytest.StashKey[NpuProfile]()
"""On an item, its handle; on the configuration, the handle of every item that has none."""


def handle_for(item: pytest.Item) -> NpuProfile:
    """Return what the fixture gives."""
    if HANDLE in item.stash:
        return item.stash[HANDLE]
    if options.profiling(item.config.option):
        pytest.fail("npuprof: this test gets npu_profile as it runs. Mark it @pytest.mark.npu_profile.", pytrace=False)
    return item.config.stash.get(HANDLE, None) or NpuProfile()


def serve(config: pytest.Config, marked: Sequence[pytest.Item]) -> None:
    """Check the markers, so that a typo shows before the nightly run, and give test classes their attribute."""
    from perfguard.pytest_plugin.marked import usage_errors, with_markers
    from perfguard.settings.values import Settings

    root = options.project_root(config)
    with usage_errors():
        for item in marked:
            with_markers(item, Settings(root))
    if not config.pluginmanager.has_plugin("npuprof-off"):
        config.pluginmanager.register(_Attribute(), "npuprof-off")


class _Attribute:
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if options.is_marked(item):
            give_attribute(item)


def give_attribute(item: pytest.Item) -> None:
    """Set ``self.npu_profile``: methods of a unittest.TestCase cannot take fixtures."""
    if (instance := getattr(item, "instance", None)) is not None:
        instance.npu_profile = handle_for(item)


class OnSimulator(NpuProfile):
    """Measures nothing, and gives a program started by ``command()`` the simulated device as well."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter

    def command(
        self, argv: Sequence[AnyPath], env: Mapping[str, str] | None = None, cwd: AnyPath | None = None
    ) -> None:
        import subprocess
        import tempfile

        from perfguard.protocols.request import Request

        meter, words = self._meter, words_of(argv)
        with tempfile.TemporaryDirectory() as folder:
            request = Request(Path(folder), meter.plan(meter.settings).switches, timeout_s=meter.settings.timeout)
            try:
                status = meter.backend.launch(request, words, {**os.environ, **(env or {})}, Path(cwd) if cwd else None)
            except NotImplementedError as error:
                pytest.skip(f"npuprof: {error}")
            if request.log.exists():
                print(request.log.read_text(errors="replace"), end="")
        if status:
            raise subprocess.CalledProcessError(status, words)
