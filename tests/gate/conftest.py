"""Fixtures for the gate's tests."""

import pytest

from perfguard.gate import plugin
from perfguard.gate.judge import judge
from perfguard.registry import Registry
from perfguard.settings.limits import POLICY_KEYS, read_policy
from support.runs import TEST_ID, baseline


@pytest.fixture
def registry():
    """A registry with the default rules alone."""
    registry = Registry()
    registry.register(plugin, "rules")
    return registry


@pytest.fixture
def gate(registry):
    """Judges runs: ``gate(old, new, budget={...})``. A side is a run or a list of runs; ``old`` may be None."""

    def decide(old, new, *, set_in="the marker at tests/test_model.py:12", **options):
        policy = read_policy({key: options.pop(key) for key in POLICY_KEYS if key in options}, set_in)
        old, new = (side if isinstance(side, list) else [side] if side else [] for side in (old, new))
        return judge(TEST_ID, new, [baseline(*old)] if old else [], registry=registry, policy=policy, **options)

    return decide
