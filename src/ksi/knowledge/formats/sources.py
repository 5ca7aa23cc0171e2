"""The hidden file beside an export, with what would cost tokens in the export itself.

It says what tasks the lessons came from, so that a trial does not count those as new, and what
lessons about a repository rest on.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ksi.files.exported import RECORD_SUFFIX, listed_in
from ksi.files.outputs import replacing
from ksi.memory.records import Lesson


def write_sources(export: Path, lessons: Iterable[Lesson], checksum: str | None = None) -> None:
    """Record the lessons' tasks beside the export. A `checksum` marks the export as KSI's."""
    sources = sorted({each for lesson in lessons for each in lesson.sources})
    update_record(export, {"files": checksum and {export.name: checksum}, "sources": sources})


def update_record(export: Path, entries: Mapping[str, Any]) -> None:
    """Replace these entries, and keep the others. An empty one is removed."""
    if not (record := {key: it for key, it in (_record(export) | {**entries}).items() if it}):
        record_path(export).unlink(missing_ok=True)
        return
    with replacing(record_path(export)) as file:
        file.write(json.dumps(record, indent=1) + "\n")


def recorded_sources(export: Path) -> set[str]:
    try:
        return set(_record(export)["sources"])
    except (TypeError, KeyError):
        return set()


def recorded_checksum(export: Path) -> str | None:
    path = record_path(export)
    return listed_in(path.read_bytes()).get(export.name) if path.is_file() else None


def record_path(export: Path) -> Path:
    return export.absolute().with_name(f".{export.absolute().name}{RECORD_SUFFIX}")


def _record(export: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(record_path(export).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
