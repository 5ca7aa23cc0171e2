"""The arms. Each learns from one draw's training tasks, and one agent answers for them all."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from families import Draw, LastLine
from figures import Point

import ksi
from ksi.cli.parser import config_from
from ksi.errors import BudgetExhausted
from ksi.files.outputs import replacing
from ksi.knowledge.lesson_set import LessonSet
from ksi.knowledge.versions import lessons_after
from ksi.memory.records import TriedChange, VisibleAttempt
from ksi.memory.steps import state_key
from ksi.memory.store import Experiment, open_experiment
from ksi.orchestrator.lifecycle import open_run, prepare, running
from ksi.orchestrator.run import Memory, Run
from ksi.orchestrator.strategy import (
    MemoryRequest,
    get_strategy_spec,
    make_strategy,
    memory_policy_of,
)

VERBATIM = "+verbatim"
DEFAULT_FLAGS = {
    "agent_temperature": 0.0,
    "max_output_tokens": 350,
    "max_steps": 4,
    "skip_task_check": True,
}


class Version(NamedTuple):
    """What an arm held to be best when it had spent `tokens`, its first attempts included."""

    tokens: int
    memory: Memory


@dataclass(frozen=True)
class Job:
    """One arm on one draw. `flags` are the user's flags of `ksi run`."""

    arm: str
    seed: int
    draw: Draw
    tokens: int
    store: Path
    flags: dict[str, Any]

    def config(self, name: str, **own: Any) -> ksi.GenerationConfig:
        store = self.store.with_name(f"{self.store.name}.{name}.sqlite")
        place = {"experiment_name": name, "knowledge_db_path": store, "resume": True}
        return config_from(DEFAULT_FLAGS | self.flags | place | {"seed": self.seed} | own)

    @property
    def evaluator(self) -> Any:
        return "command" if self.draw.in_sandbox else LastLine()

    @contextmanager
    def run_on(self, name: str, tasks: Sequence[ksi.TaskSpec]) -> Iterator[Run]:
        with open_run(self.config(name), tasks, evaluator=self.evaluator) as run:
            prepare(run)
            with running(run):
                yield run

    def attempt(self, name: str, tasks: Sequence[ksi.TaskSpec], memories: Sequence[Memory]):
        with self.run_on(name, tasks) as run:
            stored = list(run.experiment.tasks.by_id.values())
            return [run.attempt(stored, each) for each in memories]

    def first_attempts(self) -> list[VisibleAttempt]:
        return self.attempt("first", self.draw.training, [None])[0]


def few_shot(job: Job) -> list[Version]:
    """Every training task with its right answer or, where it has none, the grader's feedback."""
    training = job.draw.training
    if job.draw.in_sandbox:
        attempts = job.first_attempts()
        shown = [f"Task: {t.prompt}\n{a.feedback}" for t, a in zip(training, attempts, strict=True)]
        return [Version(sum(each.tokens for each in attempts), "\n\n".join(shown))]
    shown = [f"Task: {each.prompt}\nAnswer: {each.metadata['answer']}" for each in training]
    return [Version(0, "\n\n".join(["# Examples", *shown]))]


class _KeptVersions:
    def __init__(self, first_tokens: int) -> None:
        self.first_tokens = first_tokens
        self.versions: list[Version] = []

    def on_trial(self, change: TriedChange, lessons: LessonSet) -> None:
        if change.trial.kept:
            self.versions.append(Version(self.first_tokens + change.tokens_spent, lessons))


def with_strategy(job: Job) -> list[Version]:
    """A strategy with a budget of its own gets one generation, and another as many as fit."""
    name = job.arm.removesuffix(VERBATIM)
    kept = _KeptVersions(sum(each.tokens for each in job.first_attempts()))
    flags: dict[str, Any] = {"improvement_strategy": name, "generations": 1}
    if name == "tested":
        flags["trial_tokens"] = max(job.tokens - kept.first_tokens, 0)
    elif any(each.name == "method_tokens" for each in get_strategy_spec(name).options):
        flags["method_tokens"] = max(job.tokens - kept.first_tokens, 0)
    else:
        flags |= {"generations": 10, "max_tokens": job.tokens}
    config = job.config("learning", verbatim_examples=name != job.arm, **flags)
    with suppress(BudgetExhausted):
        ksi.run(config, job.draw.training, evaluator=job.evaluator, persistence=kept)
    with open_experiment("learning", config.knowledge_db_path) as experiment:
        versions, spent = [], 0
        for generation in range(1, experiment.finished_generations + 1):
            spent += experiment.ledger.by("generation")[generation].usage.total
            versions.append(Version(spent, _as_served(name, experiment, generation)))
    return [*kept.versions, *versions]


def _as_served(strategy: str, experiment: Experiment, generation: int) -> Memory:
    """A strategy may write the memory itself. Those here write the same for every task."""
    lessons = lessons_after(experiment, generation)
    if write := memory_policy_of(make_strategy(strategy)).write:
        state = experiment.steps.get(state_key(generation))
        return write(MemoryRequest("", None, lessons.lessons, "", state, None)) or None
    return lessons


def versions_of(job: Job) -> list[Version]:
    if job.arm == "gepa":
        from gepa_arm import optimised

        return optimised(job)
    controls = {"none": [], "told": [Version(0, job.draw.told)]}
    if job.arm in controls:
        return controls[job.arm]
    return few_shot(job) if job.arm == "few_shot" else with_strategy(job)


def curve_of(job: Job) -> list[Point]:
    """Learn, and then have each version answer the hold-outs. The result is kept in a file."""
    path = job.store.with_name(f"{job.store.name}.json")
    if not path.exists():
        versions = [Version(0, None), *versions_of(job)]
        answers = job.attempt("holdouts", job.draw.holdouts, [each.memory for each in versions])
        with replacing(path) as file:
            json.dump(list(map(_point, versions, answers)), file, indent=1)
    return [Point(*each) for each in json.loads(path.read_text())]


def _point(version: Version, attempts: Sequence[VisibleAttempt]) -> Point:
    """An unscored hold-out is not solved."""
    tokens, memory = version
    text = memory.text_of(memory.cross_task) if isinstance(memory, LessonSet) else str(memory or "")
    return Point(tokens, fmean(e.solved for e in attempts), fmean(e.tokens for e in attempts), text)
