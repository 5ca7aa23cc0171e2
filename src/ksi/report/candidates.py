"""How a run's lessons were earned: each change that was tried, and the attempts that decided it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ksi.memory.attempts import Score
from ksi.memory.records import Trial, TriedChange
from ksi.memory.steps import VALIDATION_TASK_ROWS, trials_key, validation_key
from ksi.memory.store import Experiment
from ksi.memory.tasks import StoredTask

VALIDATION = "validation"
"""The `form` of a generation's changes that were tried together on the validation tasks."""


@dataclass(frozen=True)
class TriedCandidate:
    """A change to the lessons, and the attempts that were made without it and with it."""

    change: TriedChange
    without: list[Score]
    with_it: list[Score]


def tried_changes(experiment: Experiment) -> Iterator[TriedChange]:
    """In the order of their verdicts."""
    for generation in range(1, experiment.finished_generations + 2):
        for stored in experiment.steps.get(trials_key(generation)) or ():
            yield TriedChange.model_validate(stored)
        if outcome := experiment.steps.get(validation_key(generation)):
            figures = {name: it for name, it in outcome.items() if name in Trial.model_fields}
            yield TriedChange(
                form=VALIDATION,
                added=tuple(each["text"] for each in outcome["changes"] if each["active"]),
                removed=tuple(each["text"] for each in outcome["changes"] if not each["active"]),
                trial=Trial(generation=generation, kept=outcome["accepted"], **figures),
            )


def candidates_of(experiment: Experiment) -> Iterator[TriedCandidate]:
    by_version: dict[tuple[int, str | None], list[Score]] = defaultdict(list)
    by_purpose: dict[tuple[int, str], list[Score]] = defaultdict(list)
    for each in experiment.attempts.trials():
        by_version[each.generation, each.lessons_version].append(each)
        by_purpose[each.generation, each.purpose].append(each)
    validated: list[Score] = []
    for change in tried_changes(experiment):
        trial = change.trial
        if change.form == VALIDATION:
            # A set is validated once, so the last one that was kept is the next one's baseline.
            without = by_purpose[trial.generation, "validation_baseline"] or validated
            with_it = by_purpose[trial.generation, "validation"]
            validated = with_it if trial.kept else without
        else:
            without, with_it = (
                _among(by_version[trial.generation, version], trial.task_ids)
                for version in (trial.baseline, trial.version)
            )
        yield TriedCandidate(change, without, with_it)


def with_validation_tasks(experiment: Experiment) -> Experiment:
    """The experiment for viewing attempts: its validation tasks stand among the others."""
    view = Experiment(experiment.database, experiment.experiment_id, experiment.name)
    rows = experiment.steps.get(VALIDATION_TASK_ROWS) or ()
    view.tasks.by_id.update({row["id"]: StoredTask(**row) for row in rows})
    return view


def _among(scores: Iterable[Score], task_ids: Iterable[str]) -> list[Score]:
    wanted = set(task_ids)
    return [each for each in scores if each.task_id in wanted]
