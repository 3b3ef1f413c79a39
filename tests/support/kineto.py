"""Writing traces as Kineto does.

No GPU was at hand: the CUDA events follow Kineto's source (output_json.cpp and CuptiActivity.cpp), not a capture.
"""

import json

BASE_NS = 1_790_857_026_000_000_000
PID = 4242


def span(category, name, ts, dur, tid=PID, pid=PID, **args):
    return {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}


def step(number, ts, dur):
    return span("user_annotation", f"ProfilerStep#{number}", ts, dur)


def operator(name, ts, dur, dims=None, types=None, tid=PID):
    shapes = {} if dims is None else {"Input Dims": dims, "Input type": types or ["float"] * len(dims)}
    return span("cpu_op", name, ts, dur, tid, **shapes)


def runtime(name, ts, correlation, tid=PID):
    return span("cuda_runtime", name, ts, 2, tid, cbid=211, correlation=correlation)


def on_gpu(category, name, ts, dur, correlation, stream=7):
    return span(category, name, ts, dur, stream, 0, device=0, context=1, stream=stream, correlation=correlation)


def kernel(name, launched, ts, dur, correlation, tid=PID, stream=7):
    """Return a launch and its kernel."""
    return [
        runtime("cudaLaunchKernel", launched, correlation, tid),
        on_gpu("kernel", name, ts, dur, correlation, stream),
    ]


def memory(ts, address, size, total, device_type=0):
    args = {"Total Allocated": total, "Bytes": size, "Addr": address, "Device Type": device_type}
    return {"ph": "i", "cat": "cpu_instant_event", "name": "[memory]", "pid": PID, "tid": PID, "ts": ts, "args": args}


def write_trace(path, events, gpu=None, **header):
    head = {"schemaVersion": 1, "deviceProperties": [{"id": 0, "name": gpu}] if gpu else []}
    path.write_text(json.dumps({**head, "baseTimeNanoseconds": BASE_NS, **header, "traceEvents": events}, indent=1))
    return path
