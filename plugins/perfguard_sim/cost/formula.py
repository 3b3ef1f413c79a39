"""From work to time. Only arithmetic is used, so the same lines price one kernel and, on arrays, fit thousands."""

from __future__ import annotations

from math import ceil
from typing import Any, NamedTuple

from perfguard_sim.cost.chips import Chip
from perfguard_sim.cost.work import Product, Work

_TILE_M, _TILE_N, _FRACTAL = 128, 256, 16


class Constants(NamedTuple):
    """What is fitted, for one type of kernel. The defaults are where a fit starts."""

    launch_us: Any = 2.0
    """Paid by every kernel."""
    ramp_us: Any = 8.0
    """Paid once a kernel is large enough to start all cores, half of it at ``ramp_kb``."""
    ramp_kb: Any = 300.0
    cube: Any = 1.2
    """Time on the cube against its peak."""
    padding: Any = 0.5
    """The power to which idle parts of tiles and waves count."""
    vector: Any = 1.0
    """Vector instructions for each element."""
    row_cycles: Any = 4.0
    ragged_cycles: Any = 20.0
    """Further cycles for each row that is not whole blocks."""
    memory: Any = 1.3
    """Time in main memory against its nominal speed."""
    cached: Any = 0.25
    """Time in L2 against main memory."""
    knee: Any = 0.3
    """The share of L2 at which half the traffic misses it."""


class Demand(NamedTuple):
    """Work on one chip, in the units that the constants multiply."""

    kilobytes: Any
    cube_us: Any
    padding: Any
    vector_us: Any
    row_us: Any
    ragged_us: Any
    memory_us: Any
    l2_share: Any


class Times(NamedTuple):
    """The parts of a kernel's time. The three pipes overlap."""

    fixed_us: Any
    cube_us: Any
    vector_us: Any
    memory_us: Any

    @property
    def total_us(self) -> Any:
        return self.fixed_us + (self.cube_us**3 + self.vector_us**3 + self.memory_us**3) ** (1 / 3)


def demand_of(work: Work, chip: Chip) -> Demand:
    """Set work against a chip's data sheet."""
    row_us = work.rows / (chip.vector_cores * chip.mhz)
    return Demand(
        kilobytes=work.bytes / 1000,
        cube_us=work.flops / (chip.cube_flops_per_us * work.cube_rate),
        padding=_padding(work.product, chip) if work.product and work.product.flops else 1.0,
        vector_us=work.elements / chip.vector_elements_per_us,
        row_us=row_us,
        ragged_us=row_us if work.ragged else 0.0,
        memory_us=work.bytes / chip.memory_bytes_per_us,
        l2_share=work.bytes / (chip.l2_mib * 2**20),
    )


def times(demand: Demand, k: Constants) -> Times:
    """Apply constants to a demand."""
    missed = demand.l2_share**2 / (demand.l2_share**2 + k.knee**2)
    return Times(
        fixed_us=k.launch_us + k.ramp_us * demand.kilobytes / (demand.kilobytes + k.ramp_kb),
        cube_us=demand.cube_us * k.cube * demand.padding**k.padding,
        vector_us=demand.vector_us * k.vector + demand.row_us * k.row_cycles + demand.ragged_us * k.ragged_cycles,
        memory_us=demand.memory_us * k.memory * (missed + (1 - missed) * k.cached),
    )


def tile_count(product: Product) -> int:
    """Return the number of output tiles, which cube cores take one at a time."""
    return ceil(product.batch * ceil(product.m / _TILE_M) * ceil(product.n / _TILE_N))


def _padding(product: Product, chip: Chip) -> float:
    waves = ceil(tile_count(product) / chip.cube_cores)
    padded = 2 * waves * chip.cube_cores * _TILE_M * _TILE_N * ceil(product.k / _FRACTAL) * _FRACTAL
    return padded / product.flops
