"""File names made from test ids."""

from __future__ import annotations

import hashlib
import re


def file_name(test_id: str) -> str:
    """Return a short name of letters, digits and ``_`` that no other id shares.

    Every collector accepts these characters. The digest keeps ids apart that differ only in other
    characters, in case, or past the cut.
    """
    stem = re.sub(r"[^A-Za-z0-9]+", "_", test_id.split("::", 1)[-1]).strip("_")[:60].rstrip("_")
    digest = hashlib.sha256(test_id.encode("utf-8", "backslashreplace")).hexdigest()[:10]
    return f"{stem or 'test'}_{digest}"
