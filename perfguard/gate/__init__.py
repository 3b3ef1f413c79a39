"""Deciding whether something got slower, and why. No input or output."""
