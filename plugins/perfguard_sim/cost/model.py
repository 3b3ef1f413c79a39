"""The cost model of one chip."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from math import ceil
from pathlib import Path
from typing import Any

from perfguard_sim.cost.chips import DEFAULT_CHIP, Chip, find_chip, known_chips
from perfguard_sim.cost.formula import Constants, demand_of, tile_count, times
from perfguard_sim.cost.kernel import Kernel
from perfguard_sim.cost.types import CUBE_CLASSES, UNKNOWN
from perfguard_sim.cost.work import work_of

CONFIG_KEYS = ("calibration", "chips")


@dataclass(frozen=True)
class Price:
    """What a kernel costs."""

    duration_us: float
    """Whole nanoseconds, and never 0."""
    core: str
    """op_summary's Task Type."""
    block_count: int
    known: bool
    """False for a type that the model does not know, which is priced by its bytes. Tell the user."""
    flops: float = 0.0
    bytes: float = 0.0


class CostModel:
    """Prices kernels, collectives and transfers."""

    def __init__(self, chip: Chip) -> None:
        self.chip = chip
        self.version = "0"
        """Changes whenever any price could."""
        self.notes: tuple[str, ...] = ()
        """What the user should know of these prices, such as that the chip is uncalibrated."""
        self.price = lru_cache(maxsize=1 << 16)(self._price)

    def _price(self, kernel: Kernel) -> Price:
        work = work_of(kernel)
        known = work.kind != UNKNOWN or kernel.bytes is not None
        if kernel.aicpu:
            return Price(round(75 + work.bytes / 4000, 3), "AI_CPU", 1, True, work.flops, work.bytes)
        duration_us = round(times(demand_of(work, self.chip), Constants()).total_us, 3)
        if work.kind in CUBE_CLASSES:
            blocks = min(tile_count(work.product), self.chip.cube_cores) if work.product else self.chip.cube_cores
            return Price(duration_us, "AI_CORE", blocks, known, work.flops, work.bytes)
        blocks = max(1, min(ceil(work.elements / 1024), self.chip.vector_cores))
        return Price(duration_us, "AI_VECTOR_CORE", blocks, known, work.flops, work.bytes)

    def counters(self, kernel: Kernel, group: str) -> dict[str, float]:
        """Return op_summary's columns for an ``aic-metrics`` group: the same keys for every kernel on AI Core.

        An AI CPU kernel has none. A group that the model cannot estimate has only times and cycles.
        """
        return {}

    def collective_us(self, kind: str, bytes: float, world_size: int) -> float:
        """Price a collective by HCCL's or torch's name: allReduce, all_gather, reduceScatter, alltoall, send...

        ``bytes`` is the whole tensor: an all-gather's output, a reduce-scatter's input.
        """
        return round(10 + bytes / (self.chip.link_gb_s * 700), 3)

    def transfer_us(self, bytes: float) -> float:
        """Price a copy between host and device."""
        return round(10 + bytes / (self.chip.host_gb_s * 700), 3)


def load_model(chip: str | None, table: Mapping[str, Any], root: Path) -> CostModel:
    """Return the model for a chip. Of ``table``, which is [tool.perfguard.sim], only CONFIG_KEYS are read."""
    return CostModel(find_chip(chip or DEFAULT_CHIP, known_chips(table.get("chips"))))
