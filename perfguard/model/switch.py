"""One entry of a switch catalogue."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Switch:
    """Something that ``--npuprof=`` accepts. The core checks spelling, values and dependencies with it."""

    name: str
    help: str = ""
    values: tuple[str, ...] = ("on", "off")
    """The words accepted. Empty where ``bounds`` or ``check`` alone decide."""
    bare: str | None = "on"
    """What the name alone means. None where a value must be given."""
    bounds: tuple[int, int] | None = None
    """Accepts a whole number in this range, both ends included."""
    check: Callable[[str], str | None] | None = None
    """Judges a value that is not in ``values``: returns what is wrong with it, or None."""
    many: bool = False
    """Takes several values, joined by ``+``."""
    aliases: tuple[str, ...] = ()
    needs: dict[str, str] = field(default_factory=dict)
    """Switches that are turned on with this one, unless given; giving them as ``off`` is an error."""
    excludes: tuple[str, ...] = ()
    chips: tuple[str, ...] = ()
    """The chip families that have it, for the backend's ``plan``. Empty for all."""
