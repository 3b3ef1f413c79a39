"""The words in which the catalogue describes a table."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Summary:
    """A metric: one column of some of a rank's rows, reduced to one figure."""

    metric: str
    column: str
    """Its suffix gives the unit."""
    how: Literal["per_step", "sum", "mean", "max"]
    """``per_step`` is the sum over the capture's own steps; the plain sum where it has none."""
    where: dict[str, str] = field(default_factory=dict)
    """A pattern for each of some text columns, which the whole cell must match in any case."""
    better: Literal["lower", "higher"] = "lower"


@dataclass(frozen=True)
class Table:
    """Columns are named, typed and scaled from their headings. This holds only what headings do not say."""

    name: str
    text: str = ""
    """The columns that are text even where they look like numbers, separated by spaces."""
    metrics: tuple[Summary, ...] = ()
    other_stems: tuple[str, ...] = ()
    """What the file is also called."""
    renamed: dict[str, str] = field(default_factory=dict)
    """Headings of other versions, or ones that lack their unit, each with the heading to read instead."""
    unit_in: str | None = None
    """The text column that carries the unit of its row's figures."""
