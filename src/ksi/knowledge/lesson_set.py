"""Lessons outside their run, with all that is needed to serve them as the run did."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import PositiveInt

from ksi.memory.records import FrozenModel, Lesson
from ksi.memory.store import Experiment


class ServingSettings(FrozenModel):
    """The flags of a run that decide which lessons a task gets, and in what form."""

    context_tokens: PositiveInt | None = None
    memory_tokens: PositiveInt | None = None
    memory_as_served: bool = False
    require_vector: bool = False
    cross_task_distill_target_conditioning: bool = True


def as_saved(lessons: Iterable[Lesson]) -> list[Lesson]:
    """The lessons as a folder holds them, so that a search of either finds the same."""
    bare = {"evidence": (), "generation": 0}
    general = (each.model_copy(update=bare) for each in lessons if not each.task_id)
    return sorted(general, key=lambda each: (-len(each.situations), each.id))


@dataclass(frozen=True)
class LessonSet:
    """Every version of each lesson, oldest first. `origin` is the path that they started from."""

    histories: Mapping[str, Sequence[Lesson]]
    settings: ServingSettings
    origin: Path | None = None

    @classmethod
    def of_run(cls, experiment: Experiment) -> "LessonSet":
        args, window = experiment.settings["args"], experiment.settings.get("context_tokens")
        settings = ServingSettings.model_validate(args | {"context_tokens": window})
        seeds = args.get("seed_bundle_path")
        return cls(experiment.lessons.histories(), settings, Path(seeds) if seeds else None)

    @classmethod
    def of_lessons(
        cls, lessons: Iterable[Lesson], settings: ServingSettings, origin: Path | None = None
    ) -> "LessonSet":
        return cls({each.id: [each] for each in lessons}, settings, origin)

    @property
    def active(self) -> list[Lesson]:
        return [versions[-1] for versions in self.histories.values() if versions[-1].active]
