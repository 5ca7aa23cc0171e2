"""Draws lessons from transcripts that exist already.

All new transcripts are stored first, a hundred to a generation. Each generation is then distilled
as in a run, so it sees the lessons of those before it, and a stop loses nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import ceil
from pathlib import Path

from ksi.config.settings import GenerationConfig
from ksi.errors import DistillationStalledError, InputError
from ksi.experiments.transcript_store import (
    TranscriptsState,
    as_the_learner_reads_it,
    store_transcript,
)
from ksi.knowledge.cases import FEWEST_CASES
from ksi.knowledge.formats import read_seeds
from ksi.llm.chat import ChatModel
from ksi.memory.steps import generation_key, seeded_key, stalled_key
from ksi.memory.store import Experiment, Store
from ksi.orchestrator.learning.distillation import distil_lessons
from ksi.orchestrator.lifecycle import open_run, running
from ksi.orchestrator.run import Run
from ksi.orchestrator.setup.stored_settings import common_settings
from ksi.orchestrator.setup.tasks import MAX_TASKS
from ksi.text import CHARS_PER_TOKEN
from ksi.text.redaction import scrub
from ksi.tokens import Charge, TokenUsage
from ksi.transcripts.files import TranscriptFiles

_GENERATION_SIZE = 100
_HISTORIES_KEY = "session_histories"
_TOKENS_BESIDE_THE_TRANSCRIPTS, _REPLY_TOKENS = 4_000, 1_000


@dataclass
class Intake:
    """What the files held. `waiting` transcripts were stored earlier, and not yet learned from."""

    files: TranscriptFiles
    new: int = 0
    scored: int = 0
    known: int = 0
    waiting: int = 0
    characters: int = 0
    """Of the new transcripts, as far as the learner reads them."""
    unknown_lessons: set[str] = field(default_factory=set)
    example: str = ""
    """In a dry run, the first new transcript as the learner will read it."""


@dataclass(frozen=True)
class LearningPlan:
    """The figures are estimates. `cost_usd` is None if the model's price is not known."""

    config: GenerationConfig
    model: ChatModel
    intake: Intake
    calls: int
    tokens: int
    cost_usd: float | None


@contextmanager
def learn(
    config: GenerationConfig,
    files: TranscriptFiles,
    observers: Sequence[object],
    on_plan: Callable[[LearningPlan], None],
) -> Iterator[Experiment]:
    """Go on with the experiment that `config` names, or start it, and yield it at the end.

    A dry run ends after `on_plan`, and changes nothing.
    """
    path = Path(config.knowledge_db_path or "")
    config = replace(config, resume=_has_experiment(path, config.experiment_name))
    with open_run(config, (), observers, read_only=config.dry_run) as run:
        model = run.components.knowledge_model
        run.components.check_model(model)
        if run.resumed:
            require_learned(run.resumed)
        with run.blobs.transaction():
            intake = _take_in(run, model, files)
            if not config.dry_run:
                _record_settings(run, model)
        on_plan(_plan(run, model, intake))
        if not config.dry_run:
            _distil_all(run)
        yield run.experiment


def _has_experiment(path: Path, name: str) -> bool:
    if not path.is_file():
        return False
    with Store(path, writable=False) as store:
        return store.find(name) is not None


def require_learned(experiment: Experiment) -> None:
    if not experiment.is_from_transcripts:
        raise InputError(
            f"{experiment.name!r} is a run on tasks, and takes no transcripts. Choose another "
            "--experiment-name. To build on its lessons, export them and pass --seed-bundle-path"
        )


def _take_in(run: Run, model: ChatModel, files: TranscriptFiles) -> Intake:
    """Count the transcripts, and store the new ones unless this is a dry run."""
    experiment, limits = run.experiment, run.learner.limits
    lesson_ids = _starting_lessons(run)
    known = {task.fingerprint for task in experiment.tasks.by_id.values()}
    generations = [each.generation for each in experiment.attempts.scores()]
    first, finished = max(generations, default=0) + 1, experiment.finished_generations
    intake = Intake(files, waiting=sum(each > finished for each in generations))
    files.first_read_in = experiment.steps.get(_HISTORIES_KEY) or {}
    for path, logged in files:
        if logged.fingerprint in known:
            intake.known += 1
            continue
        if len(known) >= MAX_TASKS:
            raise InputError(f"{path}: one experiment holds at most {MAX_TASKS:,} transcripts")
        if not run.config.dry_run:
            generation = first + intake.new // _GENERATION_SIZE
            store_transcript(
                experiment,
                run.gate,
                logged,
                path=path,
                generation=generation,
                position=len(known),
            )
        elif not intake.example:
            intake.example = as_the_learner_reads_it(logged, path, run.gate)
        known.add(logged.fingerprint)
        intake.new += 1
        intake.scored += logged.score is not None
        length = len(str(logged.transcript.steps))
        intake.characters += min(length, limits.cases // FEWEST_CASES)
        intake.unknown_lessons |= set(logged.lesson_ids) - lesson_ids
    if not known:
        causes = "".join(f": {each}" for each in files.damaged.examples[:1])
        raise InputError(f"the files hold no conversation with a reply{causes}")
    if files.first_read_in and not run.config.dry_run:
        experiment.steps.replace(_HISTORIES_KEY, files.first_read_in)
    return intake


def _starting_lessons(run: Run) -> set[str]:
    """Import the seed bundle into a new experiment, and return the ids of all known lessons."""
    experiment, path = run.experiment, run.config.seed_bundle_path
    if not experiment.settings and path:
        experiment.lessons.commit("import", read_seeds(path))
    return set(experiment.lessons.latest())


def _record_settings(run: Run, model: ChatModel) -> None:
    experiment = run.experiment
    generations = max(each.generation for each in experiment.attempts.scores())
    run.progress.generations = generations
    settings = common_settings(replace(run.config, num_generations=generations), model)
    # The model that wrote the lessons says nothing of the window in which they will be served.
    experiment.set_settings(settings | {"from_transcripts": True, "context_tokens": None})
    experiment.ledger.fill_in_prices(run.spend_limit.priced)


def _plan(run: Run, model: ChatModel, intake: Intake) -> LearningPlan:
    """Estimate the calls. A waiting transcript is taken to be as long as a full batch allows."""
    limits, count = run.learner.limits, intake.new + intake.waiting
    characters = intake.characters + intake.waiting * limits.cases // limits.batch_cases
    calls = ceil(max(count / limits.batch_cases, characters / limits.cases))
    read = characters // CHARS_PER_TOKEN // max(calls, 1) + _TOKENS_BESIDE_THE_TRANSCRIPTS
    usage = TokenUsage(read, _REPLY_TOKENS)
    each = run.spend_limit.priced(Charge(usage, model.name)).cost_usd
    cost = None if each is None else each * calls
    return LearningPlan(run.config, model, intake, calls, usage.total * calls, cost)


def _distil_all(run: Run) -> None:
    experiment = run.experiment
    run.spend_limit.spend = experiment.ledger.total()
    run.progress.lessons = len(experiment.lessons.active())
    with running(run):
        for generation in range(experiment.finished_generations, run.progress.generations):
            _distil(run, generation + 1)


def _distil(run: Run, generation: int) -> None:
    """Learn from one generation. If every call fails it stays open, for another model to try."""
    steps = run.experiment.steps
    run.progress.generation = generation
    distil_lessons(TranscriptsState(run, generation), [])
    reason = steps.commonest_drop_reasons().get(generation, "")
    with run.experiment.database.transaction():
        run.replies.clear()
        if stalled := steps.has(stalled_key(generation)):
            steps.forget_failed_learning(generation)
        else:
            steps.put(seeded_key(generation), True)
            steps.put(generation_key(generation), {"action": "seed", "next": [], "reason": ""})
    if stalled:
        raise DistillationStalledError(f"no reply of the model could be used: {scrub(reason)}")
