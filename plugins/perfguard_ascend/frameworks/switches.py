"""The switches that only a framework's profiler has. The framework's own spelling is accepted too."""

from __future__ import annotations

from perfguard import Switch

SHAPES = Switch("shapes", "Input shapes of framework operators", aliases=("record-shapes", "record_shapes"))
MEMORY = Switch("memory", "The framework allocator's memory in use", aliases=("profile-memory", "profile_memory"))
STACKS = Switch("stacks", "Python stacks, for source lines; costs host time", aliases=("with-stack", "with_stack"))

TORCH_NPU_SWITCHES = (
    SHAPES,
    MEMORY,
    STACKS,
    Switch("modules", "The module hierarchy; costs host time", aliases=("with-modules", "with_modules")),
    Switch("flops", "Floating-point operations of operators", aliases=("with-flops", "with_flops")),
    Switch("op-attr", "Attributes of aclnn operators, in the database", aliases=("op_attr",)),
    Switch("op-args", "Operator arguments, for the vendor's tuner", aliases=("record-op-args", "record_op_args")),
    Switch(
        "gc-detect",
        "Python garbage collections longer than this many milliseconds",
        values=("off",),
        bare="1",
        bounds=(0, 3_600_000),
        aliases=("gc-detect-threshold", "gc_detect_threshold"),
    ),
)

MINDSPORE_SWITCHES = (
    SHAPES,
    MEMORY,
    STACKS,
    Switch("parallel-strategy", "MindSpore's parallel strategy", aliases=("parallel_strategy",)),
)
