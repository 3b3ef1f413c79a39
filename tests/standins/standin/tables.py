"""The files of an export, in the vendor's columns."""

import csv
import time
from contextlib import closing

from standin import config
from standin.timeline import write_timeline

_MISSING = "N/A"


def write_text(capture, events, options, only):
    """Write CSV files: one of a kind for all devices, or before 2024 one for each device."""
    by_device = {device: _tables(own, options, only) for device, own in events.items()}
    if config.since("2024"):
        stamp = time.strftime("%Y%m%d%H%M%S")
        (capture / "mindstudio_profiler_output").mkdir(exist_ok=True)
        for stem in {stem for tables in by_device.values() for stem in tables}:
            rows = [{"Device_id": device, **row} for device, tables in by_device.items() for row in tables[stem]]
            _write(capture / "mindstudio_profiler_output" / f"{stem}_{stamp}.csv", rows)
        write_timeline(capture / "mindstudio_profiler_output" / f"msprof_{stamp}.json", events)
        return
    for device, tables in by_device.items():
        folder = capture / f"device_{device}" / "summary"
        folder.mkdir(exist_ok=True)
        for stem, rows in tables.items():
            _write(folder / ("_".join(map(str, (stem, device, *(only or [1])))) + ".csv"), rows)


def write_database(capture, events):
    import sqlite3

    kernels = [event for own in events.values() for event in own if event["kind"] == "kernel"]
    ids = {}
    path = capture / f"msprof_{time.strftime('%Y%m%d%H%M%S')}.db"
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(
            "CREATE TABLE STRING_IDS (id, value);"
            "CREATE TABLE TASK (startNs, endNs, deviceId, globalTaskId, streamId, taskId, modelId);"
            "CREATE TABLE COMPUTE_TASK_INFO (globalTaskId, blockNum, name, taskType, opType, inputShapes);"
        )
        for number, kernel in enumerate(kernels):
            task = (kernel["start_ns"], kernel["end_ns"], kernel["device"], number, 2, number, kernel["model"])
            words = (f"aclnn{kernel['type']}", kernel["core"], kernel["type"], f'"{kernel["shapes"]}"')
            info = (number, 24, *(ids.setdefault(word, len(ids)) for word in words))
            database.execute("INSERT INTO TASK VALUES (?, ?, ?, ?, ?, ?, ?)", task)
            database.execute("INSERT INTO COMPUTE_TASK_INFO VALUES (?, ?, ?, ?, ?, ?)", info)
        database.executemany("INSERT INTO STRING_IDS (value, id) VALUES (?, ?)", ids.items())


def _tables(events, options, only):
    kernels = [event for event in events if event["kind"] == "kernel" and options.get("task-time") != "off"]
    if only:
        kernels = [kernel for kernel in kernels if (kernel["model"], kernel["iteration"]) == only]
    sampled = options.get("sys-hardware-mem") == "on" or "sys-hardware-mem-freq" in options
    return {
        "op_summary": [_kernel(number, kernel, options, only) for number, kernel in enumerate(kernels)],
        "api_statistic": []
        if kernels or options.get("task-time") == "off"
        else [{"Level": "acl", "API Name": "aclrtSetDevice", "Time(us)": 9, "Count": 1}],
        "step_trace": list(_steps(events)),
        "msprof_tx": [_range(event) for event in events if event["kind"] == "range"],
        "hbm": [{"Metric": "Average", "Read(MB/s)": 812.5, "Write(MB/s)": 96.25}] if sampled else [],
    }


def _kernel(number, kernel, options, only):
    detailed = options.get("task-time") != "l0"
    duration_us = (kernel["end_ns"] - kernel["start_ns"]) / 1000
    details = {
        "OP Type": kernel["type"],
        "Task Type": kernel["core"],
        "Input Shapes": f'"{kernel["shapes"]}"',
        "Input Data Types": "FLOAT16",
        "Input Formats": "ND",
    }
    row = {
        **({"Model Name": f"model_{only[0]}", "Infer ID": only[1]} if only else {}),
        "Model ID": kernel["model"],
        "Task ID": number,
        "Stream ID": 2,
        "Op Name": f"aclnn{kernel['type']}",
        "Task Start Time(us)": _timestamp(kernel["start_ns"]),
        "Task Duration(us)": f"{duration_us:.3f}",
        "Task Wait Time(us)": 0,
        "Block Dim": 24 if detailed else 0,
        **(details if detailed else dict.fromkeys(details, _MISSING)),
    }
    if options.get("ai-core", "on") == "on" and options.get("aic-mode") != "sample-based":
        column = "aic_l1_read_bw(GB/s)" if options.get("aic-metrics") == "Memory" else "aic_mac_ratio"
        row.update({"aicore_time(us)": f"{duration_us * 0.9:.3f}", column: 0.75})
    return row


def _steps(events):
    begins = {(event["model"], event["iteration"]): event for event in events if event["kind"] == "begin"}
    for end in events:
        if end["kind"] == "end" and (begin := begins.get((end["model"], end["iteration"]))):
            yield {
                "Iteration ID": end["iteration"],
                "FP Start(us)": _MISSING,
                "BP End(us)": _MISSING,
                "Iteration End(us)": _timestamp(end["end_ns"]),
                "Iteration Time(us)": (end["end_ns"] - begin["start_ns"]) / 1000,
                "Model ID": end["model"],
            }


def _range(event):
    return {
        "event_type": "push/pop",
        "Start_time(us)": _timestamp(event["began_ns"]),
        "End_time(us)": _timestamp(event["end_ns"]),
        "message": event["message"],
    }


def _timestamp(ns):
    return f"{ns // 1000}.{ns % 1000:03}\t"


def _write(path, rows):
    if rows:  # No data, no file.
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
