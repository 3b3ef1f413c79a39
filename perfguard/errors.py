"""Expected trouble. It is shown as its message; anything else is a bug and keeps its traceback."""

from __future__ import annotations

from collections.abc import Iterable


class PerfguardError(Exception):
    """Something the user can act on. The message says what happened, where, and what to do next."""


class UsageError(PerfguardError):
    """An option, marker argument, switch or configuration key that cannot be right."""


class PluginError(PerfguardError):
    """A plugin raised something other than PerfguardError. The message names the plugin."""


def as_expected(error: Exception) -> PerfguardError:
    """Return a bug of ours as an error with its traceback, where it should cost one test and not the run."""
    import traceback

    if isinstance(error, PerfguardError):
        return error
    return PerfguardError(f"perfguard failed; please report this.\n{''.join(traceback.format_exception(error))}")


def nearest(word: str, valid: Iterable[str]) -> str:
    """Return a sentence that suggests the valid spelling closest to ``word``, or lists them all."""
    from difflib import get_close_matches

    by_folded = {choice.casefold(): choice for choice in valid}
    if close := get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Choose from: {', '.join(sorted(by_folded.values()))}." if by_folded else "There are none."
