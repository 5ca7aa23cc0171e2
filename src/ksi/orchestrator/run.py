"""A run: its store, budget and observers, and the parts that attempt and learn."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from ksi.attempts.executor import MeteredCaller
from ksi.attempts.jobs import JobContext
from ksi.errors import ContextOverflow, PluginError
from ksi.eval.forgery import Baseline
from ksi.knowledge.learner import Learner
from ksi.knowledge.lesson_set import LessonSet
from ksi.knowledge.limits import PromptLimits
from ksi.knowledge.memory_builder import MemoryBuilder
from ksi.knowledge.structured import StructuredCaller
from ksi.knowledge.versions import presented, with_run_retrieval
from ksi.llm.chat import ChatModel
from ksi.memory.attempts import Attempt, Grade, Use
from ksi.memory.database import Database
from ksi.memory.ledger import Account
from ksi.memory.parity import Gate
from ksi.memory.records import Lesson, VisibleAttempt
from ksi.memory.search import IndexBuilder, index_builder
from ksi.memory.steps import Replies
from ksi.memory.store import Experiment, Store
from ksi.memory.tasks import StoredTask
from ksi.orchestrator.attempting import Attempter, TaskMemory
from ksi.orchestrator.budget import ReplayingModel, UnitMeter
from ksi.orchestrator.components import Components
from ksi.orchestrator.gating import whole_attempt
from ksi.orchestrator.persistence import CompositePersistence, Progress, Workers
from ksi.tasks.selection import Selection
from ksi.workspace.forks import remove_idle_templates
from ksi.workspace.temporary import temporary_folder

T = TypeVar("T")

Memory = str | Sequence[Lesson] | LessonSet | None
"""What agents are told: a text, lessons that are chosen for each task, or nothing."""


class Run:
    """One experiment at work. `open_run` makes it, and each part is built on first use.

    `tasks` holds the tasks as runtimes get them, and `experiment.tasks` as they are stored.
    `validation_tasks` are not among the stored ones, so that no score or report counts them.
    `baselines` is what the task check saw, by task id.
    """

    def __init__(
        self,
        components: Components,
        selection: Selection,
        observers: Iterable[object],
        cleanup: ExitStack,
        *,
        read_only: bool = False,
    ) -> None:
        self.components = components
        self.config = components.config
        self.selection = selection
        self.read_only = read_only
        self.tasks = {task.id: task for task in [*selection.tasks, *selection.validation]}
        self.validation_tasks: Sequence[StoredTask] = ()
        self.baselines: dict[str, Baseline] = {}
        self.cancellation = components.cancellation
        self.spend_limit = components.spend_limit
        self.observers = CompositePersistence(observers)
        self.progress = Progress(self.config.experiment_name, self.config.num_generations, 0, 0)
        self._workers = Workers(self.progress, self.observers, self.spend_limit)
        self.phase = self._workers.phase
        self._cleanup = cleanup
        self._experiment: Experiment | None = None

    # The store

    @cached_property
    def store(self) -> Store:
        """The store at `knowledge_db_path`, or a temporary one."""
        path = self.config.knowledge_db_path
        if not path or (self.read_only and not Path(path).exists()):
            return self._scratch_store
        self._cleanup.callback(remove_idle_templates)
        return self._cleanup.enter_context(Store(path, writable=not self.read_only))

    @property
    def blobs(self) -> Database:
        """Where the tasks' files are put. A run that only reads keeps them out of its store."""
        return (self._scratch_store if self.read_only else self.store).database

    @cached_property
    def resumed(self) -> Experiment | None:
        """The experiment that goes on, if the run starts no new one."""
        return self.store.find(self.config.experiment_name) if self.config.resume else None

    @property
    def experiment(self) -> Experiment:
        """The resumed experiment or a new one. It is locked, unless the run only reads."""
        if self._experiment is None:
            self._experiment = self._open_experiment()
        return self._experiment

    def training_task(self, task_id: str) -> StoredTask:
        """The task that a strategy names. A hold-out is refused like an unknown one."""
        task = self.experiment.tasks.by_id.get(task_id)
        if task is None or task.holdout:
            raise PluginError(f"{task_id!r} is not a training task")
        return task

    def discard_if_blank(self) -> None:
        """Remove an experiment that this run made, if nothing is lost with it."""
        is_new = self._experiment and not (self.resumed or self.read_only)
        if is_new and self.experiment.is_blank:
            self.store.delete(self.experiment)

    def _open_experiment(self) -> Experiment:
        name = self.config.experiment_name
        if self.read_only:
            experiment = self.resumed or self._scratch_store.create(self.store.free_name(name))
        else:
            with self.store.database.transaction():
                experiment = self.resumed or self.store.create(name)
                self._cleanup.enter_context(experiment.locked())
        self.progress.experiment = experiment.name
        self.spend_limit.spend = experiment.ledger.total()
        self.replies = Replies(experiment.database, experiment.experiment_id)
        return experiment

    @cached_property
    def _scratch_store(self) -> Store:
        folder = self._cleanup.enter_context(temporary_folder())
        self._cleanup.callback(remove_idle_templates)
        return self._cleanup.enter_context(Store(Path(folder, "store")))

    # Attempting

    def attempt(
        self,
        tasks: Iterable[StoredTask],
        memory: Memory | Callable[[StoredTask], Memory] = None,
        repeats: int = 1,
        *,
        purpose: str = "trial",
    ) -> list[VisibleAttempt]:
        """Attempt and grade tasks, and return what the gate lets through, task by task.

        An attempt that the store has is not paid for again. Of a hold-out or a validation task,
        only the score and the costs pass the gate. Several threads may call this at once.

        Args:
            tasks: Stored tasks of the experiment, or its validation tasks.
            memory: What the agents are told, or a function that says so for each task.
            repeats: How many attempts each task gets.
            purpose: Why they are made. It is stored with them, and is their phase on the bill.
        """
        wanted = self.with_memory(tasks, memory)
        generation = self.progress.generation
        return self.outcomes(self.attempter.repeated(wanted, repeats, purpose, generation))

    def outcomes(self, uses: Iterable[Use]) -> list[VisibleAttempt]:
        threshold = self.config.solved_threshold
        return [self.experiment.attempts.outcome(use, threshold) for use in uses]

    def grade(self, task: StoredTask, attempt: Attempt, *, generation: int, phase: str) -> Grade:
        """Grade a stored attempt again, on the bill and under the caps. Nothing else is stored."""
        return self.attempter.grade(task, attempt, Account(generation, phase, task.agent_id))

    def whole_attempt(self, attempt: VisibleAttempt) -> VisibleAttempt:
        """A scored training attempt with every step and its diff, where the stored one is cut."""
        return whole_attempt(self.gate, self.experiment, self.tasks[attempt.task_id], attempt)

    @cached_property
    def attempter(self) -> Attempter:
        parts = (self.components, self.experiment, self.jobs, self._workers)
        return Attempter(*parts, self.tasks, self.baselines)

    @cached_property
    def jobs(self) -> JobContext:
        """Runs attempts and gradings that need no record, such as those of the task check."""
        executor, retries = self.components.executor, self.config.max_task_retries
        return JobContext(executor, self.blobs, retries, self.cancellation)

    @property
    def gate(self) -> Gate:
        return self.components.gate

    @property
    def model(self) -> ChatModel | None:
        return self.components.model

    def memory_builder(self, memory: Memory) -> MemoryBuilder:
        """What agents are given who get this memory, and no earlier attempts.

        A text is served as it is, and a sequence of lessons as the run's own lessons are.
        """
        experiment, config = self.experiment, self.config
        if isinstance(memory, str):
            lessons = LessonSet([Lesson(id="", text=memory, always=True)], form="plain")
        elif isinstance(memory, LessonSet):
            lessons = with_run_retrieval(experiment, memory)
        else:
            lessons = presented(experiment, experiment.finished_generations + 1, memory or ())
        as_served = config.memory_as_served or isinstance(memory, str)
        instructions = config.instructions
        return MemoryBuilder(experiment, lessons, as_served=as_served, instructions=instructions)

    def with_memory(
        self, tasks: Iterable[StoredTask], memory: Memory | Callable[[StoredTask], Memory]
    ) -> list[tuple[StoredTask, TaskMemory]]:
        """Each task, and what its agent is given."""
        pairs = [(task, memory(task) if callable(memory) else memory) for task in tasks]
        distinct = {id(each): each for _, each in pairs}
        builders = {key: self.memory_builder(each) for key, each in distinct.items()}
        return [(task, TaskMemory.of(builders[id(each)], task)) for task, each in pairs]

    # Learning

    @property
    def learner(self) -> Learner:
        """The learner, sized for the model's window as far as that is known by now."""
        window = self.components.knowledge_model.context_tokens
        share, verbatim = self.config.learner_context_share, self.config.verbatim_examples
        return Learner(PromptLimits(window, share), self.build_index, verbatim)

    @cached_property
    def build_index(self) -> IndexBuilder:
        return index_builder(self.config.require_vector)

    @property
    def knowledge_workers(self) -> int:
        return self.config.max_concurrent_forum_tasks or self.config.max_concurrent_tasks

    def require_model(self, name: str | None = None) -> ChatModel:
        """The model for knowledge calls, or its sibling `name`. A resume replays their replies."""
        model = self.components.knowledge_model
        return ReplayingModel(
            model.sibling(name) if name else model, self.replies, self.spend_limit
        )

    def llm(self, generation: int, phase: str, agent_id: str) -> MeteredCaller:
        """The model as a strategy gets it, billed to one unit of work."""
        return MeteredCaller(
            self.require_model, self.meter(generation, phase, agent_id), self.config
        )

    def refitting(self, ask: Callable[[], T]) -> T:
        """Call `ask`, and once more if its refusal showed the window to be smaller than assumed."""
        assumed = self.learner.limits
        try:
            return ask()
        except ContextOverflow:
            if self.learner.limits == assumed:
                raise
            return ask()

    def structured_caller(
        self, meter: UnitMeter, *, model: str | None = None, timeout_sec: float | None = None
    ) -> StructuredCaller:
        config = self.config
        return StructuredCaller(
            self.require_model(model),
            meter,
            self.learner.limits,
            config.llm_temperature,
            config.seed,
            timeout_sec,
        )

    # Both

    def meter(self, generation: int, phase: str, agent_id: str) -> UnitMeter:
        """A meter that bills one unit of work's model calls."""
        account = Account(generation, phase, agent_id)
        return UnitMeter(self.spend_limit, self.experiment.ledger, account)
