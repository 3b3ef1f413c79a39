"""What can be switched on, on which chips, and which of it alters timing."""

from perfguard_ascend.switches.catalogue import (
    BY_NAME,
    FRAMEWORK_SWITCHES,
    HOST_SWITCHES,
    METRIC_GROUPS,
    MSPROF_SWITCHES,
    PROGRAM_SWITCHES,
    SWITCHES,
    SYSTEM_SWITCHES,
    TASK_SWITCHES,
)
from perfguard_ascend.switches.effect import chip_refusal, is_on, metric_group, task_level, timing_settings

__all__ = [
    "BY_NAME",
    "FRAMEWORK_SWITCHES",
    "HOST_SWITCHES",
    "METRIC_GROUPS",
    "MSPROF_SWITCHES",
    "PROGRAM_SWITCHES",
    "SWITCHES",
    "SYSTEM_SWITCHES",
    "TASK_SWITCHES",
    "chip_refusal",
    "is_on",
    "metric_group",
    "task_level",
    "timing_settings",
]
