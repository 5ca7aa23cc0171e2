"""The hidden file beside an export of plain text, which says what tasks its lessons came from.

With it, a trial does not count those tasks as new. In the export itself it would cost tokens.
"""

import json
from collections.abc import Iterable
from pathlib import Path

from ksi.files.exported import SOURCES_SUFFIX, listed_in
from ksi.files.outputs import replacing
from ksi.memory.records import Lesson


def write_sources(export: Path, lessons: Iterable[Lesson], checksum: str | None = None) -> None:
    """Record the lessons' tasks beside the export. A `checksum` marks the export as KSI's."""
    sources = sorted({each for lesson in lessons for each in lesson.sources})
    if not (sources or checksum):
        sources_path(export).unlink(missing_ok=True)
        return
    document = {"files": {export.name: checksum} if checksum else {}, "sources": sources}
    with replacing(sources_path(export)) as file:
        file.write(json.dumps(document, indent=2) + "\n")


def recorded_sources(export: Path) -> set[str]:
    try:
        return set(json.loads(sources_path(export).read_bytes())["sources"])
    except (OSError, ValueError, TypeError, KeyError):
        return set()


def recorded_checksum(export: Path) -> str | None:
    path = sources_path(export)
    return listed_in(path.read_bytes()).get(export.name) if path.is_file() else None


def sources_path(export: Path) -> Path:
    return export.with_name(f".{export.name}{SOURCES_SUFFIX}")
