"""The entry point. Reading needs pandas, so it is imported only when there is something to read."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from perfguard import Parser, hookimpl

if TYPE_CHECKING:
    from perfguard import Profile


class AscendParser(Parser):
    """Reads the output of msprof, ``msprof op``, torch_npu and MindSpore."""

    name = "ascend"

    def recognises(self, path: Path) -> bool:
        from perfguard_ascend.parsers.finding.captures import find_captures

        return bool(find_captures(path))

    def parse(self, path: Path) -> Profile:
        from perfguard_ascend.parsers.assembly import read_profile

        return read_profile(path)

    def parse_briefly(self, path: Path) -> Profile:
        from perfguard_ascend.parsers.assembly import read_profile

        return read_profile(path, brief=True)


@hookimpl
def perfguard_parsers() -> list[Parser]:
    return [AscendParser()]
