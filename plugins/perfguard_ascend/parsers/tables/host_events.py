"""The two tables that the core understands: the host's waits for the device, and the memory in use."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from perfguard import PerfguardError
from perfguard_ascend.parsers.finding.captures import Capture
from perfguard_ascend.parsers.finding.files import File
from perfguard_ascend.parsers.process import Process
from perfguard_ascend.parsers.sheets.columns import (
    Columns,
    floats,
    integers,
    labels_of,
    matching,
    repeated,
    row_count,
    wholes,
)
from perfguard_ascend.parsers.sqlite import open_database
from perfguard_ascend.parsers.views.trace import read_syncs

_SYNC = "aclrtSynchronize"
_ACL_LEVEL = 20000


def records_syncs(capture: Capture) -> bool:
    tables = capture.of("host_sync", "framework_db", "msprof_db", "api_statistic", "acl_statistic")
    return bool(tables or _whole_traces(capture))


def _whole_traces(capture: Capture) -> list[File]:
    """An export of one iteration holds only that iteration's calls."""
    return [file for file in capture.of("trace_view", "msprof_trace") if file.iteration is None]


def syncs(process: Process, table: Callable[[str], Columns | None]) -> Columns:
    """Return one row for each wait, or one row with their count. A count of NaN says that it is unknown."""
    if (listed := table("host_sync")) is not None:
        if "timestamp_ns" not in listed:
            raise PerfguardError(f"{process.capture.of('host_sync')[0].path} has no Timestamp column. Collect again.")
        rows = {"rank": listed["rank"], "start_ns": listed["timestamp_ns"], "count": np.ones(row_count(listed))}
        return rows | {name: listed[name] for name in ("source",) if name in listed}
    # The host does not say which device it waited for, so they all go to the process's first rank.
    first = min(process.ranks.values())
    if (timed := _timed(process.capture)) is not None:
        size = row_count(timed)
        return {"rank": repeated(first, size), **timed, "count": np.ones(size)}
    count = _counted(table("api_statistic") or table("acl_statistic") or {})
    return {"rank": repeated(first, 1), "start_ns": repeated(None, 1), "count": np.array([count])}


def _timed(capture: Capture) -> Columns | None:
    for file in capture.of("framework_db", "msprof_db")[-1:]:
        with suppress(PerfguardError), open_database(file.path) as database:  # The profile's notes name a damaged one.
            calls = f"FROM CANN_API WHERE type = {_ACL_LEVEL}"
            if database.has("CANN_API") and len(database.numbers(f"SELECT 1 {calls} LIMIT 1")):
                named = f"name IN (SELECT id FROM STRING_IDS WHERE value GLOB '{_SYNC}*')"
                return {"start_ns": wholes(database.numbers(f"SELECT startNs {calls} AND {named} ORDER BY 1")[:, 0])}
    return read_syncs(traces) if (traces := _whole_traces(capture)) else None


def _counted(calls: Columns) -> float:
    names = calls.get("api_name", calls.get("name"))
    if names is None or "count" not in calls:
        return np.nan
    # One wait shows at several levels.
    acl = matching(calls["level"], lambda level: level.lower() == "acl") if "level" in calls else names.codes >= 0
    waits = acl & matching(names, lambda name: name.startswith(_SYNC))
    return float(floats(calls["count"])[waits].sum()) if acl.any() else np.nan


def allocated(records: Columns) -> Columns:
    """Return each rank's memory in use. Components overlap, so the widest one that a rank has stands for it."""
    if not {"component", "total_allocated_bytes", "timestamp_ns"} <= set(records):
        return {"rank": repeated(0, 0), "start_ns": repeated(None, 0), "allocated_bytes": np.empty(0)}
    usable = ~np.isnan(records["total_allocated_bytes"])
    if "device_type" in records:
        usable &= ~matching(records["device_type"], lambda device: device.upper().startswith("CPU"))
    ranks, components = integers(records["rank"]), labels_of(records["component"])
    rows = np.zeros(len(ranks), bool)
    for name in sorted(components, key=lambda name: ("+" not in name, name in ("GE", "APP"), name)):
        rows |= usable & matching(records["component"], name.__eq__) & ~np.isin(ranks, np.unique(ranks[rows]))
    return {
        "rank": records["rank"][rows],
        "start_ns": records["timestamp_ns"][rows],
        "allocated_bytes": records["total_allocated_bytes"][rows],
    }
