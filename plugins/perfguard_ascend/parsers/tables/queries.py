"""The tables that a database can stand in for, each as a query that yields the CSV file's headings."""

from __future__ import annotations

from dataclasses import dataclass

from perfguard import PerfguardError
from perfguard_ascend.parsers.finding.captures import Capture
from perfguard_ascend.parsers.finding.files import File
from perfguard_ascend.parsers.sqlite import open_database


@dataclass(frozen=True)
class Query:
    needs: tuple[str, ...]
    sql: str


def _text(column: str) -> str:
    return f"(SELECT value FROM STRING_IDS WHERE id = t.{column})"


_LEVEL = (
    "CASE type WHEN 20000 THEN 'acl' WHEN 15000 THEN 'model' WHEN 10000 THEN 'node' "
    "WHEN 5500 THEN 'communication' WHEN 5000 THEN 'runtime' ELSE type END"
)
_SPREAD = (
    'COUNT(*) AS Count, SUM(endNs - startNs) AS "{}(ns)", AVG(endNs - startNs) AS "Avg{}(ns)", '
    'MIN(endNs - startNs) AS "Min{}(ns)", MAX(endNs - startNs) AS "Max{}(ns)"'
)
_STEP = "REPLACE(step, 'step', '') AS Step, type AS Type"

QUERIES = {
    "api_statistic": Query(
        ("CANN_API",),
        f'SELECT {_LEVEL} AS Level, {_text("name")} AS "API Name", {_SPREAD.format("Time", "", "", "")} '
        "FROM CANN_API t GROUP BY type, name",
    ),
    "communication_statistic": Query(
        ("COMMUNICATION_OP",),
        f'SELECT {_text("opType")} AS "OP Type", {_SPREAD.format("Total Time", " Time", " Time", " Time")} '
        "FROM COMMUNICATION_OP t GROUP BY opType",
    ),
    "memory_record": Query(
        ("MEMORY_RECORD",),
        f'SELECT {_text("component")} AS Component, timestamp AS "Timestamp(ns)", deviceId AS Device_id, '
        'totalAllocated AS "Total Allocated(B)", totalReserved AS "Total Reserved(B)", '
        'totalActive AS "Total Active(B)" FROM MEMORY_RECORD t',
    ),
    "npu_mem": Query(
        ("NPU_MEM",),
        f'SELECT deviceId AS Device_id, {_text("type")} AS event, ddr AS "ddr(B)", hbm AS "hbm(B)", '
        'ddr + hbm AS "memory(B)", timestampNs AS "timestamp(ns)" FROM NPU_MEM t',
    ),
    "npu_module_mem": Query(
        ("NPU_MODULE_MEM", "ENUM_MODULE"),
        "SELECT deviceId AS Device_id, (SELECT name FROM ENUM_MODULE WHERE id = moduleId) AS Component, "
        'timestampNs AS "Timestamp(ns)", totalReserved AS "Total Reserved(B)" FROM NPU_MODULE_MEM',
    ),
    "msprof_tx": Query(
        ("MSTX_EVENTS",),
        "SELECT globalTid >> 32 AS pid, globalTid & 0xFFFFFFFF AS tid, CASE eventType WHEN 0 THEN 'marker' "
        "WHEN 1 THEN 'push/pop' WHEN 2 THEN 'start/end' ELSE 'marker_ex' END AS event_type, "
        f'startNs AS "Start_time(ns)", endNs AS "End_time(ns)", {_text("message")} AS message FROM MSTX_EVENTS t',
    ),
    "step_trace_time": Query(("StepTraceTime",), "SELECT * FROM StepTraceTime"),
    "communication": Query(
        ("CommAnalyzerTime",),
        f'SELECT {_STEP}, hccl_op_name AS "Op Name", group_name AS "Group", start_timestamp AS "Start Timestamp(us)", '
        + ", ".join(f'{n}_time AS "{n}_time(ms)"' for n in ("elapse", "transit", "wait", "synchronization", "idle"))
        + " FROM CommAnalyzerTime",
    ),
    "communication_matrix": Query(
        ("CommAnalyzerMatrix",),
        f'SELECT {_STEP}, hccl_op_name AS Statistic, group_name AS "Group", src_rank, dst_rank, transport_type, '
        'transit_size * 1e6 AS "Transit Size(B)", transit_time AS "Transit Time(ms)", '
        'bandwidth AS "Bandwidth(GB/s)", op_name FROM CommAnalyzerMatrix',
    ),
}


def available_queries(capture: Capture) -> dict[str, tuple[File, Query]]:
    """Return the tables that a capture has only in a database."""
    found = {}
    for file in (*capture.of("framework_db", "msprof_db")[-1:], *capture.of("analysis_db")):
        try:
            with open_database(file.path) as database:
                found |= {name: (file, query) for name, query in QUERIES.items() if database.has(*query.needs)}
        except PerfguardError:
            capture.notes.append(f"{file.path.name} is damaged, so no table was taken from it.")
    return {name: query for name, query in found.items() if name not in capture.files}
