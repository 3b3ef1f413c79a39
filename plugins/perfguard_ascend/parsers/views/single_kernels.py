"""``msprof op``: single launches, each with counters for every core in files beside it."""

from __future__ import annotations

import numpy as np

from perfguard_ascend.parsers.finding.captures import Capture
from perfguard_ascend.parsers.finding.files import File
from perfguard_ascend.parsers.sheets.columns import join, relabelled, row_count
from perfguard_ascend.parsers.tables.catalogue import CATALOGUE
from perfguard_ascend.parsers.tables.reading import read_file
from perfguard_ascend.parsers.views.counters import counter_kind
from perfguard_ascend.parsers.views.kernels import View
from perfguard_ascend.parsers.views.task_sheets import read_task_sheets

_CORES = {"cube": "AI_CORE", "vector": "AI_VECTOR_CORE", "mix": "MIX_AIC"}
_PER_CORE = [table for table in CATALOGUE if "sub_block_id" in table.text]
_SUFFIXES = ("", "_us", "_bytes", "_gb_per_s", "_ratio")


def read_single_kernels(capture: Capture) -> View:
    parts = []
    for file in capture.of("op_basic_info"):
        tasks = read_task_sheets([file]).tasks
        if "type" in tasks:  # What this tool calls a type is the kind of core.
            tasks["core"] = relabelled(tasks.pop("type"), lambda word: _CORES.get(word.lower()))
        if row_count(tasks) == 1:
            tasks |= {name: np.array([value]) for name, value in _counters(capture, file).items()}
        parts.append(tasks)
    return View(join(parts))


def _counters(capture: Capture, launch: File) -> dict[str, float]:
    """Add up amounts over the cores, and average times, ratios and rates."""
    counters = {}
    for table in _PER_CORE:
        for file in (file for file in capture.of(table.name) if file.path.parent == launch.path.parent):
            for column, values in read_file(table, file).items():
                name = next((n for s in _SUFFIXES if counter_kind(n := column.removesuffix(s))), None)
                if name and isinstance(values, np.ndarray) and len(known := values[~np.isnan(values)]):
                    unit, _ = counter_kind(name) or ("", "")
                    counters[name] = float(known.sum() if unit in ("count", "bytes") else known.mean())
    return counters
