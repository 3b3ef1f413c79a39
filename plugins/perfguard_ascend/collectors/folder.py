"""What the stages of a collection leave for each other in its folder. They can be in different processes."""

from __future__ import annotations

from pathlib import Path


def captures(folder: Path) -> list[Path]:
    """Return the vendor's folders: one for each process, and in dynamic mode for each window."""
    return sorted(path for path in folder.glob("PROF_*") if path.is_dir())


def add_note(folder: Path, sentence: str) -> None:
    """Leave a sentence for whoever reads the figures."""
    with (folder / "notes.txt").open("a", encoding="utf-8") as file:
        print(sentence, file=file)


def notes(folder: Path) -> list[str]:
    path = folder / "notes.txt"
    return list(dict.fromkeys(path.read_text(encoding="utf-8").splitlines())) if path.exists() else []


def declare_steps(folder: Path) -> None:
    """Say that some process marks steps, by which the capture will be cut."""
    (folder / "has-steps").touch()


def has_steps(folder: Path) -> bool:
    return (folder / "has-steps").exists()
