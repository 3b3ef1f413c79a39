"""What the command tells a side's pytest, and what comes back."""

from __future__ import annotations

from dataclasses import dataclass, field

from perfguard.model.policy import Policy
from perfguard.model.result import Result
from perfguard.model.run import Run

ORDER_VARIABLE = "NPUPROF_ORDER"
"""Private: names the file that holds the Order."""


@dataclass
class Standing:
    """A test's runs so far, for the side that is judged."""

    base: list[Run] = field(default_factory=list)
    current: list[Run] = field(default_factory=list)
    policy: Policy | None = None
    """Replaces the limits of the side itself."""


@dataclass
class Order:
    """One run of each test."""

    answer: str
    log: str
    only: list[str] | None = None
    """The tests to run. None: all that are marked."""
    standings: dict[str, Standing] = field(default_factory=dict)
    max_runs: int = 1
    suite_size: int | None = None
    absent: list[str] = field(default_factory=list)
    """Arguments that name a file of the checkout which this side lacks."""


@dataclass
class Measured:
    """One test's outcome."""

    result: Result
    """Judged by all runs so far, which it holds."""
    policy: Policy
    settled: bool
    """A further run would add nothing: the backend is deterministic, or the test loads captures."""


@dataclass
class Answer:
    """All that one pytest process found."""

    tests: dict[str, Measured] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    """Why a test or a file failed by itself, by node id."""
    device: int | None = None


def short_id(test_id: str) -> str:
    """Return an id without its folders, in which alone a test's id and its node id can differ."""
    path, separator, name = test_id.partition("::")
    return path.rpartition("/")[2] + separator + name
