"""The options that msprof accepts, written from the manual and apart from perfguard's own catalogue."""

import re
import sys

from standin import config
from standin.trouble import Refused

_FLAG = ("on", "off")
_ANY = re.compile(r".+", re.DOTALL)
_NUMBER = re.compile(r"\d+")
_SECONDS = range(1, 2**32)
_GROUPS = ("ArithmeticUtilization", "PipeUtilization", "Memory", "MemoryL0", "ResourceConflictRatio", "MemoryUB")

TASK = {
    **dict.fromkeys(("task-time", "ascendcl", "runtime-api", "model-execution", "hccl", "aicpu", "l2"), _FLAG),
    "msproftx": _FLAG,
}
AI_CORE = {"ai-core": _FLAG, "aic-mode": ("task-based", "sample-based"), "aic-freq": range(1, 101)}
SAMPLERS = {
    "sys-hardware-mem": ("sys-hardware-mem-freq", 100),
    "sys-cpu-profiling": ("sys-cpu-freq", 50),
    "sys-profiling": ("sys-sampling-freq", 10),
    "sys-pid-profiling": ("sys-pid-sampling-freq", 10),
    "sys-io-profiling": ("sys-io-sampling-freq", 100),
    "sys-interconnection-profiling": ("sys-interconnection-freq", 50),
    "dvpp-profiling": ("dvpp-freq", 100),
}
_HOST_SIDE = {
    "host-sys": re.compile(r"(cpu|mem|disk|network|osrt)(,(cpu|mem|disk|network|osrt))*"),
    "host-sys-pid": _NUMBER,
    "host-sys-usage": re.compile(r"(cpu|mem)(,(cpu|mem))?"),
    "host-sys-usage-freq": range(1, 51),
    **dict.fromkeys(("parse", "query", "export", "analyze", "clear"), _FLAG),
    **dict.fromkeys(("model-id", "iteration-id"), _NUMBER),
    "python-path": _ANY,
    "rule": _ANY,
}
_ADDED = {
    "2024": {
        "task-time": (*_FLAG, "l0", "l1"),
        "ge-api": ("off", "l0", "l1"),
        "task-memory": _FLAG,
        "type": ("text", "db"),
        "delay": _SECONDS,
        "duration": _SECONDS,
    },
    "8.5": {"task-time": (*_FLAG, "l0", "l1", "l2"), "mstx-domain-include": _ANY, "mstx-domain-exclude": _ANY},
}


def accepted():
    """Return what each option takes, on this chip and in this release."""
    chip = config.get("chip")
    a2_or_a3 = re.fullmatch(r"910(B\d.*|_93\d+)", chip)
    table = {
        **dict.fromkeys(("output", "application", "environment"), _ANY),
        **TASK,
        **AI_CORE,
        "aic-metrics": (*_GROUPS, *(("L2Cache", "MemoryAccess") if a2_or_a3 and config.since("8.5") else ())),
        "llc-profiling": ("read", "write"),
        "storage-limit": re.compile(r"\d+MB"),
        "sys-period": range(1, 2592001),
        "sys-devices": re.compile(r"all|\d+(,\d+)*"),
        **({} if chip == "310" else {"dynamic": _FLAG, "pid": _NUMBER}),
        **({} if config.get("rc") else _HOST_SIDE),
    }
    if chip.startswith("310B"):
        table["aic-metrics"] += ("L2Cache", "PipelineExecuteUtilization")
    if a2_or_a3:
        table.update({"instr-profiling": _FLAG, "instr-profiling-freq": range(300, 30001)})
    for name, (frequency, most) in SAMPLERS.items():
        if not (chip.startswith("310P") and name == "sys-io-profiling"):
            table.update({name: _FLAG, frequency: range(1, most + 1)})
    for release, added in _ADDED.items():
        table.update(added if config.since(release) else {})
    return {name: takes for name, takes in table.items() if name not in config.get("without")}


def usage():
    lines = ["Usage:", "      msprof [--options]", "", "Options:"]
    for name, takes in accepted().items():
        lines.append(f"      --{name:<32}<Optional> Sets {name}.")
        if name == "aic-metrics":
            lines.append(f"\t\t\t\t\t\t   The groups include {', '.join(takes)}.")
        elif name == "host-sys":
            lines.append("\t\t\t\t\t\t   The host-sys data type, include cpu, mem, disk, network, osrt.")
        elif isinstance(takes, tuple) and takes != _FLAG:
            lines.append(f"\t\t\t\t\t\t   The possible parameters are {', '.join(map(repr, takes))}.")
    return "\n".join(lines)


def parse(arguments):
    """Return the options and the program. The first word without dashes begins the program."""
    table, options, rest = accepted(), {}, list(arguments)
    while rest and rest[0].startswith("--"):
        word = rest.pop(0)
        name, equals, value = word[2:].partition("=")
        if name not in table:
            raise Refused(f"{sys.argv[0]}: unrecognized option '{word}'\nPlatformType:5\n{usage()}")
        if not equals and rest:
            value = rest.pop(0)
        if not _valid(name, value, table[name]):
            raise Refused(f"[ERROR] Argument --{name}: invalid value: {value}. Please input a valid value.")
        options[name] = value
    if re.search(r"""[\x00-\x1f"'\\%><|&$;`]""", options.get("output", "")):
        raise Refused("[ERROR] Argument --output contains invalid character.")
    if "mstx-domain-include" in options and "mstx-domain-exclude" in options:
        raise Refused("[ERROR] Argument --mstx-domain-include and --mstx-domain-exclude cannot be used together.")
    return options, rest


def _valid(name, value, takes):
    if name == "aic-metrics" and value.startswith("Custom:"):
        return bool(re.fullmatch(r"Custom:\w+(,\w+){0,7}", value))
    if isinstance(takes, range):
        return value.isdecimal() and int(value) in takes
    return value in takes if isinstance(takes, tuple) else bool(takes.fullmatch(value))
