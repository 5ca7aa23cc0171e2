"""The files that lessons are kept in. Each format is one module that reads and writes it."""

from pathlib import Path

from ksi.knowledge.formats.bundle import read_bundle, read_per_task_bundles
from ksi.knowledge.formats.folder import read_folder
from ksi.knowledge.formats.skill import SKILL_FILE
from ksi.knowledge.formats.sources import recorded_sources
from ksi.knowledge.versions import LessonVersion
from ksi.memory.records import Lesson


def is_folder_or_bundle(path: Path) -> bool:
    """Whether `read_lessons` reads the path. Any other export is a text, or a skill's folder."""
    return not (path / SKILL_FILE).is_file() if path.is_dir() else path.suffix.lower() == ".json"


def read_lessons(path: str | Path) -> LessonVersion:
    """Read a folder of lesson files, or a bundle."""
    return read_folder(Path(path)) if Path(path).is_dir() else read_bundle(path)


def read_seeds(path: str | Path | None, per_task_path: str | Path | None = None) -> list[Lesson]:
    """The lessons that a run starts with. Those that somebody deleted come as retired ones.

    The lessons about single tasks are those of `per_task_path`, or else the bundle's own.
    """
    seeds = [versions[-1] for versions in read_lessons(path).histories.values()] if path else []
    if not per_task_path:
        return seeds
    return [each for each in seeds if not each.task_id] + read_per_task_bundles(per_task_path)


def sources_of(path: Path) -> set[str]:
    """The hashes of the tasks that the lessons of any export were learned from."""
    if is_folder_or_bundle(path):
        lessons = read_lessons(path).shareable().lessons
        return {each for lesson in lessons for each in lesson.sources}
    return recorded_sources(path / SKILL_FILE if path.is_dir() else path)
