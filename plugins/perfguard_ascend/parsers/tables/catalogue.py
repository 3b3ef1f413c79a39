"""Every table that the profilers write beside the task table."""

from __future__ import annotations

import re

from perfguard_ascend.parsers.tables.description import Summary, Table


def _bandwidths(name: str) -> Table:
    overall = {"metric": "average"}
    metrics = (Summary(f"{name}_{way}_bandwidth", f"{way}_gb_per_s", "mean", overall, "higher") for way in _READ_WRITE)
    return Table(name, "metric", tuple(metrics))


def _link(name: str) -> Table:
    metrics = (
        Summary(f"{name}_{way}_bandwidth", "avg_gb_per_s", "sum", {"mode": f"{way}.*"}, "higher") for way in _TX_RX
    )
    return Table(name, "mode", tuple(metrics), renamed={"average": "Avg"}, unit_in="mode")


def _network(name: str) -> Table:
    used = (Summary(f"{name}_{w}_utilization", f"{w}_bandwidth_efficiency_ratio", "mean", {}, "higher") for w in _TX_RX)
    dropped = (Summary(f"{name}_{way}_dropped_rate", f"{way}dropped_rate_ratio", "mean") for way in _TX_RX)
    return Table(name, "", (*used, *dropped))


_READ_WRITE = ("read", "write")
_TX_RX = ("tx", "rx")
_SAMPLED = r"hbm|ddr|llc_|pcie|hccs|nic|roce|dvpp|npu_mem|sys_mem|process_|os_|\w*(cpu_(top|pmu)|_usage|core_util)"
_CPUS = ("ai", "ctrl", "ts")
_STEP_TIMES = (
    "computing",
    "communication_not_overlapped",
    "overlapped",
    "communication",
    "free",
    "stage",
    "bubble",
    "communication_not_overlapped_and_exclude_receive",
    "preparing",
)

CATALOGUE = (
    Table("op_statistic", "model_name op_type core_type"),
    Table("task_time", "kernel_name kernel_type type api op_name"),
    Table("step_trace"),
    Table(
        "step_trace_time",
        metrics=(Summary("bubble_time", "bubble_us", "mean"), Summary("preparing_time", "preparing_us", "mean")),
        renamed={name: f"{name}(us)" for name in _STEP_TIMES},
    ),
    Table(
        "api_statistic",
        "level api_name",
        (
            Summary("acl_api_time", "time_us", "per_step", {"level": "acl"}),
            Summary("acl_api_calls", "count", "per_step", {"level": "acl"}),
            Summary("runtime_api_time", "time_us", "per_step", {"level": "runtime"}),
        ),
    ),
    Table("acl_statistic", "name type", renamed={name: f"{name}(us)" for name in ("avg", "min", "max")}),
    Table("operator_details", "name input_shapes call_stack"),
    Table("msprof_tx", "category event_type payload_type message_type message domain"),
    Table(
        "communication_statistic", "op_type", (Summary("hccl_time", "total_time_us", "per_step"),), ("hccl_statistic",)
    ),
    Table(
        "communication",
        "type op_name group",
        (
            Summary("hccl_transit_time", "transit_time_us", "per_step"),
            Summary("hccl_wait_time", "wait_time_us", "per_step"),
        ),
    ),
    Table("communication_matrix", "type statistic op_name group transport_type"),
    Table(
        "aicpu",
        "node kernel_type",
        (Summary("aicpu_time", "total_time_us", "per_step"),),
        ("data_preprocess",),
    ),
    Table(
        "aicpu_intermediate",
        "kernel_type",
        renamed={name: f"{name}(ms)" for name in ("total_time", "dispatch_time", "execution_time")},
    ),
    Table("aicpu_mi", "node_name", (Summary("data_queue_size", "queue_size", "mean", better="higher"),)),
    Table("dp", "action source"),
    Table(
        "l2_cache",
        "op_name",
        (Summary("l2_hit_rate", "hit_rate", "mean", better="higher"), Summary("l2_victim_rate", "victim_rate", "mean")),
    ),
    Table("soc_pmu", "op_name", (Summary("tlb_miss_rate", "tlb_miss_rate", "mean"),)),
    Table("ai_core_utilization", "core_id"),
    Table("ai_vector_core_utilization", "core_id"),
    Table("fusion_op", "model_name fusion_op original_ops", (Summary("fusion_memory", "memory_total_bytes", "sum"),)),
    Table(
        "memory_record",
        "component device_type",
        (Summary("peak_reserved_memory", "total_reserved_bytes", "max", {"component": "(?!app$).*"}),),
        renamed={"device": "Device Type"},
    ),
    Table(
        "operator_memory",
        "name device_type",
        (Summary("largest_allocation", "size_bytes", "max"),),
        renamed={"device": "Device Type"},
    ),
    Table("npu_mem", "event", (Summary("peak_process_memory", "memory_bytes", "max", {"event": "app"}),)),
    Table("npu_module_mem", "component device_type", renamed={"device": "Device Type"}),
    Table("static_op_mem", "op_name model_name"),
    _bandwidths("hbm"),
    _bandwidths("ddr"),
    Table(
        "llc_read_write",
        "mode task",
        (
            Summary("llc_hit_rate", "hit_rate_ratio", "mean", {"task": "average"}, "higher"),
            Summary("llc_throughput", "throughput_gb_per_s", "mean", {"task": "average"}, "higher"),
        ),
    ),
    *(Table(name, "metric") for name in ("llc_aicpu", "llc_ctrlcpu", "llc_bandwidth")),
    _link("pcie"),
    _link("hccs"),
    _network("nic"),
    _network("roce"),
    Table(
        "dvpp",
        "engine_type",
        (Summary("dvpp_time", "all_time_us", "per_step"), Summary("dvpp_utilization", "all_utilization_ratio", "mean")),
    ),
    Table(
        "cpu_usage",
        "cpu_type",
        (Summary("cpu_user_share", "user_ratio", "mean"), Summary("cpu_system_share", "sys_ratio", "mean")),
    ),
    Table("process_cpu_usage", "name", (Summary("busiest_process_cpu", "cpu_ratio", "max"),)),
    Table("sys_mem", metrics=(Summary("system_free_memory", "memory_free_bytes", "mean", better="higher"),)),
    Table("process_mem", "name"),
    *(Table(f"{cpu}_cpu_top_function", "function module") for cpu in _CPUS),
    *(Table(f"{cpu}_cpu_pmu_events", "event name") for cpu in _CPUS),
    Table("host_cpu_usage", metrics=(Summary("host_cpus_used", "occupied_cpu_numbers", "max"),)),
    Table("host_mem_usage", metrics=(Summary("host_peak_memory_used", "peak_used_memory_bytes", "max"),)),
    Table(
        "host_disk_usage",
        metrics=tuple(Summary(f"host_disk_{way}_peak", f"peak_disk_{way}_gb_per_s", "max") for way in _READ_WRITE),
    ),
    Table("host_network_usage", metrics=(Summary("host_network_peak", "peak_used_speed_gb_per_s", "max"),)),
    Table("os_runtime_statistic", "name", (Summary("os_runtime_time", "time_us", "per_step"),)),
    Table("host_sync", "name source"),
    *(
        Table(name, "sub_block_id", other_stems=(name.replace("_", ""),))
        for name in (
            "arithmetic_utilization",
            "memory_l0",
            "memory_ub",
            "pipe_utilization",
            "resource_conflict_ratio",
        )
    ),
    Table("core_l2_cache", "sub_block_id", other_stems=("l2cache",)),
    Table("core_memory", "sub_block_id", other_stems=("memory",)),
)

TABLES = {table.name: table for table in CATALOGUE}
SAMPLED = tuple(name for name in TABLES if re.match(_SAMPLED, name))
"""The tables that are sampled over time, and can be collected without any program."""
NAME_BY_STEM = {stem: table.name for table in CATALOGUE for stem in (table.name, *table.other_stems)}
