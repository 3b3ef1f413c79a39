"""``torch.npu``'s memory queries. The simulator caches nothing, so what is reserved is what is allocated."""

from __future__ import annotations

from perfguard_sim.standin.npu import get_device_properties
from perfguard_sim.timeline.machine import MACHINE

__all__ = [
    "empty_cache",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "memory_summary",
    "reset_max_memory_allocated",
    "reset_peak_memory_stats",
]


def memory_allocated(device: object = None) -> int:
    return MACHINE.allocated_bytes


def max_memory_allocated(device: object = None) -> int:
    return MACHINE.peak_bytes


def reset_peak_memory_stats(device: object = None) -> None:
    MACHINE.peak_bytes = MACHINE.allocated_bytes


memory_reserved = memory_allocated
max_memory_reserved = max_memory_allocated
reset_max_memory_allocated = reset_peak_memory_stats


def empty_cache() -> None:
    """There is no cache to empty."""


def mem_get_info(device: object = None) -> tuple[int, int]:
    total: int = get_device_properties().total_memory
    return max(total - MACHINE.allocated_bytes, 0), total


def memory_stats(device: object = None) -> dict[str, int]:
    figures = {"current": MACHINE.allocated_bytes, "peak": MACHINE.peak_bytes}
    kinds = ("active_bytes", "allocated_bytes", "reserved_bytes")
    return {f"{kind}.all.{when}": size for kind in kinds for when, size in figures.items()}


def memory_summary(device: object = None, abbreviated: bool = False) -> str:
    return (
        f"Simulated {get_device_properties().name}: {memory_allocated()} bytes allocated, {MACHINE.peak_bytes} at most"
    )
