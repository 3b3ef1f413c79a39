"""The bundled reporters. Each imports what it needs only when it writes."""

from __future__ import annotations

import json
from pathlib import Path

from perfguard.hooks import hookimpl
from perfguard.model.result import Report
from perfguard.protocols.reporter import Reporter


class FileReporter(Reporter):
    """Writes one text file, whole or not at all."""

    def text(self, report: Report, path: Path) -> str:
        raise NotImplementedError

    def write(self, report: Report, path: Path) -> None:
        from perfguard.store.files import write_atomically

        write_atomically(path, self.text(report, path).encode("utf-8", "backslashreplace"))


class JsonReporter(FileReporter):
    name = "json"
    suffix = ".json"

    def text(self, report: Report, path: Path) -> str:
        from perfguard.report.document import document

        return json.dumps(document(report), indent=2, ensure_ascii=False, allow_nan=False) + "\n"


@hookimpl
def perfguard_reporters() -> list[Reporter]:
    return [JsonReporter()]
