"""Writing a raw PROF_ folder, which only the stand-in msprof can read."""

import itertools
import json
import os
import time
from pathlib import Path

from standin import config

_numbers = itertools.count(1)


class Capture:
    """One collection. ``options`` are msprof's switches, whoever started it."""

    def __init__(self, output, options):
        self.options = options
        self.events = []
        self.began_ns = time.time_ns()
        stamp = time.strftime("%Y%m%d%H%M%S") + f"{self.began_ns // 10**6 % 1000:03}"
        self.folder = Path(output, f"PROF_{next(_numbers):06}_{stamp}_{os.getpid():08}STANDINS")
        self.parts = {}
        self._open("host", "")

    def add_device(self, device):
        if not (device == 1 and config.fails("lose-device", self.options)):
            self._open(f"device_{device}", f".{device}")

    def close(self):
        """Flush. Kernels that are still running are lost, as nothing waits for them."""
        now_ns = time.time_ns()
        first_ns = self.began_ns + int(self.options.get("delay", 0)) * 10**9
        last_ns = min(now_ns, first_ns + int(self.options.get("duration", 10**9)) * 10**9)
        events = [event for event in self.events if first_ns <= event["start_ns"] and event["end_ns"] <= last_ns]
        if config.fails("empty", self.options):
            events = []
        for name, suffix in self.parts.items():
            own = [event for event in events if name == f"device_{event['device']}"]
            (self.folder / name / "data" / "events.slice_0").write_text(json.dumps(own))
            self._write(name, f"end_info{suffix}", {"collectionTimeEnd": str(now_ns // 1000)})

    def _open(self, name, suffix):
        if name in self.parts or config.fails("silent", self.options):
            return
        self.parts[name] = suffix
        (self.folder / name / "data").mkdir(parents=True)
        cores = {"id": int(suffix[1:] or 0), "ai_core_num": 24, "aiv_num": 48, "aic_frequency": "1800"}
        info = {
            "platform_version": "5",
            "drvVersion": 467992 if config.since("8.5") else 466701,
            "pid": str(os.getpid()),
            "devices": suffix[1:],
            "rank_id": int(os.environ.get("RANK", -1)),
            "DeviceInfo": [cores],
        }
        level = self.options.get("task-time", "on")
        sample = {
            "prof_level": "l1" if level == "on" else level,
            "taskTime": level,
            "ai_core_profiling": self.options.get("ai-core", "on"),
            "ai_core_metrics": self.options.get("aic-metrics", "PipeUtilization"),
            "options": self.options,
        }
        self._write(name, f"info.json{suffix}", info)
        self._write(name, "sample.json", sample)
        self._write(name, f"start_info{suffix}", {"collectionTimeBegin": str(self.began_ns // 1000)})

    def _write(self, part, name, content):
        (self.folder / part / name).write_text(json.dumps(content))
