"""The options of ``torch_npu.profiler``."""

from __future__ import annotations

import warnings
from enum import Enum
from typing import Any

from perfguard_sim.cost.model import COUNTER_GROUPS

__all__ = [
    "AiCMetrics",
    "ExportType",
    "ProfilerAction",
    "ProfilerActivity",
    "ProfilerLevel",
    "_ExperimentalConfig",
    "schedule",
]


class ProfilerActivity(Enum):
    CPU = "CPU"
    NPU = "NPU"


class ProfilerAction(Enum):
    NONE = 0
    WARMUP = 1
    RECORD = 2
    RECORD_AND_SAVE = 3


class ProfilerLevel:
    Level0 = "Level0"
    Level1 = "Level1"
    Level2 = "Level2"
    Level_none = "Level_none"


class ExportType:
    Text = "text"
    Db = "db"


class AiCMetrics:
    AiCoreNone = "AiCoreNone"
    ArithmeticUtilization = "ArithmeticUtilization"
    L2Cache = "L2Cache"
    Memory = "Memory"
    MemoryAccess = "MemoryAccess"
    MemoryL0 = "MemoryL0"
    MemoryUB = "MemoryUB"
    PipeUtilization = "PipeUtilization"
    ResourceConflictRatio = "ResourceConflictRatio"


class _ExperimentalConfig:
    """Turns the options into switches. Those for which the simulator has no figures are named in a warning."""

    def __init__(
        self,
        profiler_level: str = ProfilerLevel.Level0,
        aic_metrics: str = AiCMetrics.PipeUtilization,
        *,
        msprof_tx: bool = False,
        mstx: bool = False,
        data_simplification: bool = True,
        export_type: str | list[str] = ExportType.Text,
        **others: Any,
    ) -> None:
        detailed = profiler_level in (ProfilerLevel.Level1, ProfilerLevel.Level2)
        self.switches = {"task-time": "l1" if detailed else "l0"}
        lacking = [name for name, value in others.items() if value]
        if detailed and aic_metrics in COUNTER_GROUPS:
            self.switches["aic-metrics"] = aic_metrics
        elif detailed and aic_metrics != AiCMetrics.AiCoreNone:
            lacking.append(f"aic_metrics={aic_metrics}")
        if profiler_level == ProfilerLevel.Level2:
            self.switches["aicpu"] = "on"
        if msprof_tx or mstx:
            self.switches["msproftx"] = "on"
        if ExportType.Db in export_type:
            lacking.append("export_type=Db")
        if lacking:
            warnings.warn(f"perfguard's simulator does not collect {', '.join(lacking)}.", stacklevel=2)


class schedule:
    def __init__(self, wait: int, active: int, warmup: int = 0, repeat: int = 0, skip_first: int = 0) -> None:
        if active < 1 or min(wait, warmup, repeat, skip_first) < 0:
            raise ValueError("A profiler's schedule needs active=1 or more, and no negative number.")
        self.wait, self.active, self.warmup, self.repeat, self.skip_first = wait, active, warmup, repeat, skip_first

    def __call__(self, step: int) -> ProfilerAction:
        length = self.wait + self.warmup + self.active
        cycle, position = divmod(step - self.skip_first, length)
        if cycle < 0 or 0 < self.repeat <= cycle or position < self.wait:
            return ProfilerAction.NONE
        if position < self.wait + self.warmup:
            return ProfilerAction.WARMUP
        return ProfilerAction.RECORD_AND_SAVE if position == length - 1 else ProfilerAction.RECORD
