"""A baseline file: where it lies, and its text, laid out so that a diff has one line for each figure."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

from perfguard.errors import PerfguardError
from perfguard.model.identity import Identity
from perfguard.model.names import file_name
from perfguard.model.result import Baseline
from perfguard.store.baselines.entry import Entry, read_entry, read_identity
from perfguard.store.values import plain_text

FORMAT = 1

_CONFLICT = re.compile(r"^(?:<{7}|={7}|>{7})(?: |\r?$)", re.MULTILINE)
_UNPORTABLE = re.compile(r'[\x00-\x1f<>:"\\|?*\ud800-\udfff]|^\.*$|^\.git$|\.json$')
_LONGEST_NAME_BYTES, _LONGEST_PATH_BYTES = 200, 1000
_LINE_AN_ITEM = ("table_metrics", "operators")


def file_of(test_id: str) -> str:
    """Return the file part of a test id."""
    return test_id.partition("::")[0]


def name_for(test_file: str) -> str:
    """Return a test file's baseline file, relative to the folder of a backend and chip. It never leads out of it."""
    parts = test_file.split("/")
    if len(plain_text(test_file).encode()) > _LONGEST_PATH_BYTES or any(
        _UNPORTABLE.search(part) or len(part.encode()) > _LONGEST_NAME_BYTES for part in parts
    ):
        return f"_other/{file_name(test_file)}.json"
    return f"{test_file}.json"


def place_for(test_id: str, identity: Identity) -> str:
    """Return an entry's file, relative to the baselines. Entries hold their identity, so two may share a folder."""
    folder = re.sub(r"[^\w.+-]+|^\.", "_", f"{identity.backend[:24]}-{identity.chip[:36]}")
    return str(PurePosixPath(folder, name_for(file_of(test_id))))


def parse(raw: bytes, shown: str) -> list[tuple[Entry, Baseline]]:
    """Return a file's entries, as stored and as read. Raises PerfguardError, naming the file as ``shown``."""
    document = _document(raw, shown)
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is int and version > FORMAT:
        raise PerfguardError(
            f"{shown} has format {version}, from a newer perfguard; this one reads format {FORMAT}. "
            "Upgrade with `pip install --upgrade perfguard`."
        )
    if version != FORMAT or not isinstance(document.get("entries"), list):
        raise _damaged(shown, 'it has no "format": 1 and list of "entries"')
    found: dict[tuple[str, Identity], tuple[Entry, Baseline]] = {}
    for number, entry in enumerate(document["entries"], 1):
        if not isinstance(entry, dict):
            raise _damaged(shown, f"entry {number} is not an object")
        try:
            baseline = read_entry(entry, shown)
        except ValueError as error:
            raise _damaged(shown, f"in entry {number} ({entry.get('test')}), {error}") from None
        if (key := (baseline.test_id, baseline.identity)) in found:
            raise _damaged(shown, f"entry {number} repeats {baseline.test_id} on {baseline.identity}")
        found[key] = entry, baseline
    return list(found.values())


def _document(raw: bytes, shown: str) -> Any:
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise _damaged(shown, f"line {line} is not UTF-8 text") from None
    if conflict := _CONFLICT.search(text):
        line = text.count("\n", 0, conflict.start()) + 1
        raise PerfguardError(
            f"{shown} has merge-conflict marks, from line {line}. Take one side with `git checkout --theirs {shown}` "
            "(or --ours), then measure the merged code with `perfguard baseline update`."
        )
    if text.startswith("version https://git-lfs"):
        raise PerfguardError(f"{shown} is a Git LFS pointer. Fetch its content with `git lfs pull`.")
    try:
        return json.loads(text, object_pairs_hook=_without_repeats, parse_float=_number)
    except json.JSONDecodeError as error:
        raise _damaged(shown, f"line {error.lineno} is not valid JSON ({error.msg})") from None
    except (ValueError, RecursionError) as error:
        raise _damaged(shown, str(error)) from None


def _number(text: str) -> float:
    """Some tools write every number with a point."""
    return int(number) if (number := float(text)).is_integer() and abs(number) < 2**53 else number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    document = dict(pairs)
    if len(document) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f'"{max(keys, key=keys.count)}" is there twice in one object')
    return document


def _damaged(shown: str, problem: str) -> PerfguardError:
    return PerfguardError(
        f"{shown} is not a valid baseline file: {plain_text(problem)}. Mend it, restore it with "
        f"`git checkout HEAD -- {shown}`, or delete it and run `perfguard baseline update`."
    )


def render(entries: Iterable[Entry]) -> str:
    """Return a file's text. The same entries always give the same bytes."""
    ordered = sorted(entries, key=lambda entry: (entry["test"], list(read_identity(entry).fields().items())))
    listed = _block("[]", [_block("{}", [_entry_member(*item) for item in entry.items()]) for entry in ordered])
    return _block("{}", [f'"format": {FORMAT}', f'"entries": {listed}']) + "\n"


def _line(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _block(brackets: str, items: list[str]) -> str:
    return brackets[0] + ("\n" + ",\n".join(items)).replace("\n", "\n ") + "\n" + brackets[1]


def _entry_member(key: str, value: Any) -> str:
    if key != "ranks":
        return f"{_line(key)}: {_line(value)}"
    return '"ranks": ' + _block("[]", [_block("{}", [_rank_member(*item) for item in rank.items()]) for rank in value])


def _rank_member(key: str, value: Any) -> str:
    if key == "metrics" and value:
        return '"metrics": ' + _block("{}", [f"{_line(name)}: {_metric(metric)}" for name, metric in value.items()])
    return f"{_line(key)}: " + (
        _block("[]", list(map(_line, value))) if key in _LINE_AN_ITEM and value else _line(value)
    )


def _metric(metric: Entry) -> str:
    members = [
        f"{_line(key)}: " + (_block("[]", list(map(_line, value))) if key == "samples" and value else _line(value))
        for key, value in metric.items()
    ]
    return "{" + ", ".join(members) + "}"
