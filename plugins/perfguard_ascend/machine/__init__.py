"""What is installed and plugged in, found without loading a device runtime."""

from perfguard_ascend.machine.environment import (
    VISIBLE_DEVICES,
    performance_environment,
    refuse_other_profilers,
    without_profilers,
)
from perfguard_ascend.machine.install import find_msprof, signs_of_ascend
from perfguard_ascend.machine.survey import Machine

__all__ = [
    "VISIBLE_DEVICES",
    "Machine",
    "find_msprof",
    "performance_environment",
    "refuse_other_profilers",
    "signs_of_ascend",
    "without_profilers",
]
