"""The timeline of an export, from which torch_npu's parser learns which operator launched which kernel."""

import json
import time

_HOST, _HARDWARE, _OVERLAP = 100, 200, 300


def write_timeline(path, events):
    """Write it for the kernels that say when they were launched, if there are any."""
    entries = []
    for device, own in events.items():
        kernels = [event for event in own if "launched_ns" in event]
        for pid, name in ((_HARDWARE, "Ascend Hardware"), (_OVERLAP, "Overlap Analysis")) if kernels else ():
            entries.append({"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}})
            labels = {"labels": f"NPU {device}"}
            entries.append({"ph": "M", "name": "process_labels", "pid": pid, "tid": 0, "args": labels})
        for number, kernel in enumerate(kernels):
            entries.extend(_entries(number, kernel))
    if entries:
        path.write_text(json.dumps(entries))
        time.sleep(0.25)  # A real export goes on after its first files, and torch_npu's polling counts on that.


def _entries(number, kernel):
    start, duration_us = _microseconds(kernel["start_ns"]), (kernel["end_ns"] - kernel["start_ns"]) / 1000
    flow = {"cat": "HostToDevice", "name": f"HostToDevice{number}", "id": str(number)}
    task = {"Task Type": kernel["core"], "Physic Stream Id": 2, "Task Id": number}
    on_device = {"pid": _HARDWARE, "tid": 2, "ts": start}
    return [
        {"ph": "X", "name": f"aclnn{kernel['type']}", **on_device, "dur": duration_us, "args": task},
        {"ph": "X", "name": "Computing", "pid": _OVERLAP, "tid": 2, "ts": start, "dur": duration_us},
        {"ph": "s", **flow, "pid": _HOST, "tid": 1, "ts": _microseconds(kernel["launched_ns"])},
        {"ph": "f", **flow, **on_device, "bp": "e"},
    ]


def _microseconds(ns):
    return f"{ns // 1000}.{ns % 1000:03}"
