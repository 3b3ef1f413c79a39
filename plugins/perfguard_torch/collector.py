"""Driving torch.profiler for one capture."""

from __future__ import annotations

import json
import os
from contextlib import AbstractContextManager, ExitStack

import torch
from torch.profiler import ProfilerActivity, profile, record_function

from perfguard import Collector, PerfguardError, Request
from perfguard_torch.trace import METADATA_KEY, OWN_SYNC, STEP_PREFIX, SUFFIX


class TorchCollector(Collector):
    """Warms the profiler up with the workload, records the measured steps, and writes a Chrome trace.

    It moves through the profiler's phases itself. With a schedule, one step would run on into the next,
    and take in the time between them.
    """

    def __init__(self, request: Request, device: str, chip: str) -> None:
        self._request = request
        self._cuda = device == "cuda"
        self._about: dict[str, str | int] = {"device": device, "chip": chip, "torch": str(torch.__version__)}
        if request.launched and os.environ.get("RANK", "").isdecimal():
            self._about["rank"] = int(os.environ["RANK"])
        self._step = ExitStack()
        self._recording = False
        self._profiler = profile(
            activities=[ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if self._cuda else [])],
            record_shapes=request.switches.get("record-shapes") == "on",
            profile_memory=request.switches.get("profile-memory") == "on",
            with_stack=request.switches.get("with-stack") == "on",
        )

    def start(self) -> None:
        if torch._C._autograd._profiler_enabled():
            raise PerfguardError("Another torch.profiler is running, and a process can have one. Stop it first.")
        self._profiler.prepare_trace()

    def begin_step(self, index: int) -> None:
        if index >= self._request.warmup:
            self._record()
            self._step.enter_context(record_function(f"{STEP_PREFIX}{index}"))

    def synchronize(self) -> None:
        if self._cuda:
            with record_function(OWN_SYNC):
                torch.cuda.synchronize()

    def end_step(self, index: int) -> None:
        self._step.close()

    def range(self, name: str) -> AbstractContextManager[object]:
        # The trace's writer escapes nothing, so a quote in a name would cost the whole file.
        return record_function("".join(c if c.isprintable() and c not in '"\\' else "_" for c in name))

    def stop(self) -> None:
        self._step.close()
        self._record()  # A prepared profiler can be released only by starting and stopping it.
        if not torch._C._autograd._profiler_enabled():
            raise PerfguardError("The workload stopped the profiler. Take torch.profiler out of the measured code.")
        self._profiler.stop_trace()
        self._profiler.export_chrome_trace(str(self._request.folder / f"{os.getpid()}{SUFFIX}"))

    def _record(self) -> None:
        if not self._recording:
            self._recording = True
            self._profiler.start_trace()
            self._profiler.add_metadata_json(METADATA_KEY, json.dumps(self._about))
