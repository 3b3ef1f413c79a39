"""The model's dataclasses as JSON, for passing between processes of one release. Not a stored format."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from cattrs.preconf.json import JsonConverter

T = TypeVar("T")


@cache
def _converter() -> JsonConverter:
    from cattrs.preconf.json import make_converter

    converter = make_converter(omit_if_default=True, detailed_validation=False)
    converter.register_unstructure_hook(Path, str)
    converter.register_structure_hook(Path, lambda text, _: Path(text))
    return converter


def dumps(value: object) -> str:
    """Return one line of JSON."""
    return _converter().dumps(value)


def loads(text: str, kind: type[T]) -> T:
    """Rebuild what ``dumps`` was given."""
    return _converter().loads(text, kind)
