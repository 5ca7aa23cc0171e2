"""What all phases of one run share, and the meter around their model calls."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from ksi.attempts.cancellation import Cancellation, run_all
from ksi.attempts.jobs import Executor
from ksi.config.settings import GenerationConfig
from ksi.errors import ProviderConfigError
from ksi.eval.baseline import Baseline
from ksi.knowledge.learner import Learner
from ksi.knowledge.limits import MemoryLimits
from ksi.knowledge.structured import StructuredCaller
from ksi.llm.chat import ChatModel
from ksi.memory.ledger import Spend
from ksi.memory.parity import Gate
from ksi.memory.search import IndexBuilder, TextIndex
from ksi.memory.steps import Replies
from ksi.memory.store import Experiment
from ksi.memory.tasks import StoredTask
from ksi.models import TaskSpec
from ksi.orchestrator.budget import ReplayingModel, SpendLimit
from ksi.orchestrator.faults import FaultWatch
from ksi.orchestrator.persistence import CompositePersistence
from ksi.orchestrator.progress import Progress
from ksi.tokens import Charge, TokenUsage

T = TypeVar("T")
R = TypeVar("R")


@dataclass
class Run:
    config: GenerationConfig
    experiment: Experiment
    tasks: dict[str, TaskSpec]
    executor: Executor
    model: ChatModel | None
    gate: Gate
    learner: Learner
    memory_limits: MemoryLimits
    observers: CompositePersistence
    progress: Progress
    cancellation: Cancellation
    spend_limit: SpendLimit
    replies: Replies
    build_index: IndexBuilder = TextIndex
    knowledge_model: ChatModel | None = None
    """Writes posts and lessons in the place of `model`."""
    validation_tasks: Sequence[StoredTask] = ()
    """They are in `tasks`, but not among the experiment's: no score or report counts them."""
    baselines: dict[str, Baseline] = field(default_factory=dict)
    """What the task check saw, by task id."""
    lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self.faults = FaultWatch(self.experiment)

    @property
    def knowledge_workers(self) -> int:
        return self.config.max_concurrent_forum_tasks or self.config.max_concurrent_tasks

    def phase(self, name: str, work: Callable[[T], R], items: Sequence[T], workers: int) -> list[R]:
        """Run one unit of work for each item, side by side, and report the progress."""

        def unit(item: T) -> R:
            result = work(item)
            with self.lock:
                self.progress.done += 1
                self._report_progress()
            return result

        if items:
            self.progress.phase, self.progress.done, self.progress.total = name, 0, len(items)
            self._report_progress()
        return run_all(unit, items, workers, self.cancellation)

    def _report_progress(self) -> None:
        self.observers.on_progress(progress=replace(self.progress, spend=self.spend_limit.spend))

    def require_model(self, name: str | None = None) -> ChatModel:
        if (model := self.knowledge_model or self.model) is None:
            raise ProviderConfigError("the strategy needs a model: pass --model PROVIDER/NAME")
        return ReplayingModel(model.sibling(name) if name else model, self.replies)

    def structured_caller(
        self, meter: "UnitMeter", *, model: str | None = None, timeout_sec: float | None = None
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


class UnitMeter:
    """Meters the model calls of one unit of work. `spend` is what the unit has spent."""

    def __init__(self, run: Run, generation: int, phase: str, agent_id: str) -> None:
        self.run = run
        self.generation = generation
        self.phase = phase
        self.agent_id = agent_id
        self.spend = Spend()

    @property
    def usage(self) -> TokenUsage:
        return self.spend.usage

    def check(self) -> None:
        self.run.cancellation.check()
        self.run.spend_limit.check()

    def wait(self, seconds: float) -> None:
        self.run.cancellation.wait(seconds)

    def extend_deadline(self, seconds: float) -> None:
        """Only attempts have a deadline."""

    def charge(self, charge: Charge) -> None:
        charge = self.run.spend_limit.priced(charge)
        self.run.experiment.ledger.add(self.generation, self.phase, self.agent_id, charge)
        self.run.spend_limit.add(self, Spend.of(charge))
