"""Chip names. A baseline is keyed by the full SoC version, and switches depend on its family."""

from __future__ import annotations

import re

FAMILIES = ("310", "310B", "310P", "910A", "A2", "A3", "950")

# Two traps: 910B without a digit is of the old 910A family, and a bare 910 is npu-smi's name for A3.
_PATTERNS = {
    "310": r"310",
    "310B": r"310B\d*",
    "310P": r"310P\d*",
    "910A": r"910(Pro|Premium)?[AB]",
    "A2": r"910B\d.*",
    "A3": r"910(_93\d*|C\d*)?",
    "950": r"950.*",
}


def normalise(soc: str) -> str:
    """Return a SoC version in one spelling: ``Ascend910B2`` and ``910b2`` are both ``910B2``."""
    name = re.sub(r"(?i)^ascend[ _-]?", "", soc.strip())
    if not name[:1].isdigit():
        return soc.strip()
    return name.upper().replace("PREMIUM", "Premium").replace("PRO", "Pro")


def family(soc: str) -> str | None:
    """Return the family of a SoC version, one of FAMILIES, or None for a chip that is not known."""
    name = normalise(soc)
    return next((family for family, pattern in _PATTERNS.items() if re.fullmatch(pattern, name)), None)
