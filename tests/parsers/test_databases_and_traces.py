"""Databases and traces give what the task table of the same run gives."""

import json
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from perfguard.model.summarise import summarise
from perfguard_ascend.parsers import limits
from support.capture_views import load, metrics, refusal, write_database, write_trace
from support.captures import Kernel, collective, in_steps, msprof_capture, torch_capture, write_json

KERNELS = in_steps([Kernel("MatMulV2", 10.001), collective(20), Kernel("Unique", 3, core="AI_CPU")], 3, first=5)
STACK = (
    "/venv/lib/python3.11/site-packages/torch/nn/linear.py(125): forward",
    "model.py(40): forward",
    "run.py(9): <module>",
)
VIEWS = {"ascend_pytorch_profiler_0.db": write_database, "trace_view.json": write_trace}


def change(database, *statements):
    with closing(sqlite3.connect(database)) as connection, connection:
        for statement in statements:
            connection.execute(statement)
    return database


@pytest.mark.parametrize("name", VIEWS)
def test_kernels_belong_to_the_step_that_launched_them(tmp_path, name):
    table = load(torch_capture(tmp_path / "text", KERNELS))
    other = load(VIEWS[name](tmp_path / name, KERNELS, stack=STACK))
    columns = ["name", "core", "kind", "step", "start_ns", "duration_ns"]
    pd.testing.assert_frame_equal(other.tasks[columns], table.tasks[columns])
    pd.testing.assert_frame_equal(other.steps, table.steps)
    assert other.origin.identity == table.origin.identity
    assert set(other.tasks["source"][other.tasks["kind"] == "compute"]) == {"model.py:40"}


def test_task_table_takes_its_source_lines_from_the_trace_beside_it(tmp_path):
    folder = torch_capture(tmp_path, KERNELS)
    write_json(folder / "profiler_info.json", {"config": {"common_config": {"with_stack": True}}})
    write_trace(folder / "ASCEND_PROFILER_OUTPUT" / "trace_view.json", KERNELS, stack=STACK)
    run = summarise(load(folder))
    assert {operator.source for operator in run.ranks[0].operators.values()} == {"model.py:40"}
    assert run.identity.settings["with-stack"] == "on"


def test_database_counters_have_the_names_and_units_of_the_table(tmp_path):
    kernel = Kernel(counters={"aic_total_time": 8000, "aic_mac_time": 6000, "aic_mac_ratio": 0.75})
    [task] = load(write_database(tmp_path / "msprof_1.db", [kernel])).tasks.to_dict("records")
    assert [task[name] for name in ("aicore_time", "aic_mac_time", "bound", "block_count")] == [8, 6, "cube", 8]


def test_replayed_graph_does_not_multiply_rows(tmp_path):
    database = write_database(tmp_path / "msprof_1.db", [Kernel()] * 3)
    change(database, "UPDATE TASK SET globalTaskId = 0", "UPDATE COMPUTE_TASK_INFO SET globalTaskId = 0")
    assert len(load(database).tasks) == 3


def test_syncs_are_counted_at_one_level_in_their_steps(tmp_path):
    database = write_database(tmp_path / "msprof_1.db", KERNELS, syncs_us=(1, 2, 40))
    assert summarise(load(database)).ranks[0].metrics["sync_count"].values == (2, 1, 0)
    assert metrics(database)["acl_api_calls"] == 1


def test_reading_leaves_the_capture_as_it_was(tmp_path):
    change(write_database(tmp_path / "odd ?#% name" / "msprof_1.db", KERNELS), "PRAGMA journal_mode = WAL")

    def state():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    before = state()
    assert metrics(tmp_path)["kernel_count"] == 2
    assert state() == before


@pytest.mark.parametrize("kept", [0, 50, 5000, -4096])
def test_damaged_database_is_an_error(tmp_path, kept):
    database = write_database(tmp_path / "msprof_1.db", KERNELS)
    database.write_bytes(database.read_bytes()[:kept])
    assert str(database) in refusal(tmp_path)


@pytest.mark.parametrize("end", ["startNs - 1", "NULL", "'soon'"])
def test_database_task_without_a_duration_is_an_error(tmp_path, end):
    database = change(
        write_database(tmp_path / "msprof_1.db", KERNELS), f"UPDATE TASK SET endNs = {end} WHERE rowid = 1"
    )
    assert str(database) in refusal(database)


def test_damaged_database_beside_a_good_table_is_named(tmp_path):
    folder = msprof_capture(tmp_path, KERNELS)
    (folder / "msprof_1.db").write_bytes(b"")
    assert "msprof_1.db is damaged" in load(folder).origin.notes[0]
    assert "sync_count" not in metrics(folder)


def test_trace_is_read_the_same_across_the_pieces_it_is_streamed_in(tmp_path, monkeypatch):
    trace = write_trace(tmp_path / "trace_view.json", KERNELS)
    whole = load(trace).tasks
    trace.write_text(json.dumps({"traceEvents": json.loads(trace.read_text())}, indent=2), encoding="utf-16")
    monkeypatch.setattr(limits, "MIB", 97)
    pd.testing.assert_frame_equal(load(trace).tasks, whole)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda text: text[:-1], "cut off"),
        (lambda text: text[: len(text) // 2], "cut off"),
        (lambda text: text.replace("10.001", "-4", 1), "negative"),
        (lambda text: text.replace("10.001", "NaN", 1), "not a finite number"),
        (lambda text: text.replace('"dur"', '"x"'), "malformed"),
        (lambda text: "[" * 200_000 + text, "nested too deeply"),
    ],
)
def test_damaged_trace_is_an_error(tmp_path, spoil, said):
    trace = write_trace(tmp_path / "msprof_20260101120000.json", KERNELS)
    trace.write_text(spoil(trace.read_text()))
    message = refusal(trace)
    assert said in message
    assert str(trace) in message
