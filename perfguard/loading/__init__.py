"""From a path to a Profile: archives, the choice of parser, and what the user says of the capture."""

from perfguard.loading.profiles import load_profile
from perfguard.loading.runs import load_runs

__all__ = ["load_profile", "load_runs"]
