"""From a path to a Profile: archives, the choice of parser, and what the user says of the capture."""

from perfguard.loading.profiles import load_profile

__all__ = ["load_profile"]
