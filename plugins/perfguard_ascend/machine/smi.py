"""Reading what npu-smi prints. Widths and columns vary with the chip and the driver."""

from __future__ import annotations

import re
from dataclasses import dataclass, field


@dataclass
class Chip:
    """One device. A card, which npu-smi calls an NPU, holds one or two."""

    card: int
    index: int
    name: str
    processes: dict[int, str] = field(default_factory=dict)
    """The name of each process on it, by process id."""


def read_version(table: str) -> str | None:
    """Return the driver's version from ``npu-smi info``."""
    found = re.search(r"\bVersion:\s*([^\s|]+)", table)
    return found[1] if found else None


def read_chips(table: str) -> list[Chip]:
    """Return the chips of ``npu-smi info``, in the order in which the runtime numbers them."""
    top, *bottom = re.split(r"(?m)^.*Process id.*$", table, maxsplit=1)
    chips: list[Chip] = []
    card: tuple[int, str] | None = None
    for first, second, *_ in _rows(top):
        if re.search(r"\| NPU ID +\| Name ", top):  # The 950 has one chip to a card, and a column for its name.
            chips.append(Chip(int(first), 0, second))
            continue
        # A chip has two lines: "card name | health", then "chip [physical id] | bus id".
        number, _, name = first.partition(" ")
        if name and ":" not in second and second not in ("NA", "-"):
            card = int(number), name
        elif card:
            chips.append(Chip(card[0], int(number), card[1]))
    for first, pid, *rest in _rows("".join(bottom)):
        place = tuple(int(word) for word in first.split() if word.isdecimal())
        for chip in chips:
            if pid.isdecimal() and place in ((chip.card, chip.index), (chip.card,)):
                chip.processes[int(pid)] = rest[0] if rest else ""
    return sorted(chips, key=lambda chip: (chip.card, chip.index))


def read_board_soc(board: str) -> str | None:
    """Return the SoC version from ``npu-smi info -t board``, which is the only place that has an A3's."""
    fields = dict(re.findall(r"(?m)^\s*(Chip Name|NPU Name)\s*:\s*(\S+)", board))
    if len(fields) < 2 or fields["NPU Name"] == "NA":
        return None
    return f"{fields['Chip Name']}_{fields['NPU Name']}"


def _rows(text: str) -> list[list[str]]:
    """Return the cells of each table row that starts with a number."""
    lines = (line.strip().strip("|").split("|") for line in text.splitlines() if re.match(r"\s*\|\s*\d+[\s|]", line))
    return [[" ".join(cell.split()) for cell in cells] for cells in lines if len(cells) > 1]
