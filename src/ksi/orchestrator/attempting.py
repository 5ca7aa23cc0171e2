"""Attempts tasks with a memory, under keys of their content, and pays for no key twice."""

import json
import logging
import threading
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from ksi.attempts.jobs import NO_MEMORY, AttemptJob, AttemptLost, GradeJob, JobContext
from ksi.eval.forgery import Baseline
from ksi.knowledge.memory_builder import MemoryBuilder
from ksi.memory.attempts import GENERATION, Attempt, Grade, Use
from ksi.memory.ledger import Account
from ksi.memory.records import Lesson
from ksi.memory.store import Experiment
from ksi.memory.tasks import StoredTask, stored_tree
from ksi.models import RuntimeResult, TaskSpec, TaskTrace
from ksi.orchestrator.components import Components
from ksi.orchestrator.faults import FaultWatch
from ksi.orchestrator.gating import admit
from ksi.orchestrator.persistence import Workers
from ksi.orchestrator.recording import (
    Control,
    GradingMeter,
)
from ksi.tasks.registry import environment_of
from ksi.text import counted, digest
from ksi.text.redaction import redact

log = logging.getLogger(__name__)

_KEY_CHARS = 24


@dataclass(frozen=True)
class TaskMemory:
    """What one task's agent is given.

    Args:
        read_package: Gives the seed package for its runtime. Those of all tasks may be too large
            to hold at once.
        lesson_ids: The lessons in the package.
        version: That of the set of lessons from which they were chosen.
        search: Answers the agent's query with a text, and the lessons in that.
    """

    read_package: Callable[[], dict[str, Any]]
    lesson_ids: Sequence[str] = ()
    version: str | None = None
    search: Callable[[str], tuple[str, list[Lesson]]] | None = None

    @classmethod
    def of(cls, builder: MemoryBuilder, task: StoredTask) -> "TaskMemory":
        package, shown = builder.package(task)
        ids = [lesson.id for lesson in shown]
        return cls(lambda: package, ids, builder.version, partial(builder.search, task))

    @cached_property
    def digest(self) -> str:
        """Empty for no memory at all. What the agent can search for is a part of its memory."""
        package = self.read_package()
        if not any(package.values()):
            return ""
        searched = self.version if package.get("searchable") else None
        return digest(json.dumps(package, sort_keys=True), searched)[:_KEY_CHARS]


class Request(NamedTuple):
    task: StoredTask
    memory: TaskMemory
    use: Use


@dataclass
class Attempter:
    """The attempting part of a run. Its methods may be called from several threads.

    `specs` are the tasks as runtimes get them, and `baselines` is what the task check saw.
    """

    components: Components
    experiment: Experiment
    jobs: JobContext
    workers: Workers
    specs: Mapping[str, TaskSpec]
    baselines: Mapping[str, Baseline]

    def __post_init__(self) -> None:
        self.faults = FaultWatch(self.experiment)
        self._config = self.components.config
        self._spend_limit = self.components.spend_limit
        self._places = threading.Semaphore(self._config.max_concurrent_tasks)
        self._key_locks = WeakValueDictionary[str, threading.Lock]()
        self._claimed: set[str] = set()
        self._lock = threading.Lock()

    def repeated(
        self,
        wanted: Sequence[tuple[StoredTask, TaskMemory]],
        repeats: int,
        purpose: str,
        generation: int,
    ) -> list[Use]:
        """Have repeats 0 to `repeats - 1` of each task with its memory. Stored ones are free."""
        requests = [
            Request(task, memory, self._use(task, memory, repeat, purpose, generation))
            for task, memory in wanted
            for repeat in range(repeats)
        ]
        return self._fulfil(requests, purpose)

    def once(
        self, wanted: Sequence[tuple[StoredTask, TaskMemory]], purpose: str, generation: int
    ) -> list[Use]:
        """Have one attempt at each task for this purpose and generation.

        One that was begun is finished, even if its memory or settings have changed since. A
        generation takes a repeat that nothing has seen yet, since a strategy may have chosen its
        lessons by the others.
        """
        attempts = self.experiment.attempts
        attempts.forget_requests(generation, purpose)
        begun = attempts.begun(generation, purpose)
        unseen = attempts.next_repeats() if purpose == GENERATION else {}
        requests = []
        for task, memory in wanted:
            repeat = unseen.get((task.id, memory.digest), 0)
            use = begun.get(task.id) or self._use(task, memory, repeat, purpose, generation)
            requests.append(Request(task, memory, use))
        return self._fulfil(requests, purpose)

    def grade(
        self,
        task: StoredTask,
        attempt: Attempt,
        account: Account,
        on_retry: Callable[[], None] = lambda: None,
    ) -> Grade:
        """Grade an attempt, with any model call billed to `account`. The grade is not stored."""
        files = stored_tree(self.experiment.database, task)
        job = GradeJob(self.specs[task.id], files, attempt, self.baselines.get(task.id))
        meter = GradingMeter(self._spend_limit, self.experiment.ledger, account)
        try:
            return self.jobs.grade(job, meter, on_retry)
        finally:
            meter.release()

    def _use(
        self, task: StoredTask, memory: TaskMemory, repeat: int, purpose: str, generation: int
    ) -> Use:
        settings = self.components.settings_digest
        key = digest(task.fingerprint, task.statement, memory.digest, settings, repeat)[:_KEY_CHARS]
        return Use(purpose, generation, task.id, key, memory.digest, repeat, memory.version)

    def _fulfil(self, requests: Sequence[Request], purpose: str) -> list[Use]:
        attempts, uses = self.experiment.attempts, [each.use for each in requests]
        with self.experiment.database.transaction():
            for _, memory, use in requests:
                attempts.request(use, None if purpose == GENERATION else memory.lesson_ids)
        graded = attempts.graded(use.key for use in uses)
        waiting = [each for each in requests if each.use.key not in graded]
        if waiting:
            workers = self._config.max_concurrent_tasks
            obtain = partial(self._obtain, attempts.untouched(each.use.key for each in waiting))
            were_shared = self.workers.phase(_phase_of(purpose), obtain, waiting, workers)
            if count := sum(were_shared):
                taken = counted(count, "attempt")
                log.info("%s came free from another arm", taken)
        return uses

    def _obtain(self, untouched: Set[str], request: Request) -> bool:
        """Store the attempt and its grade. Returns whether another experiment had paid for them."""
        key = request.use.key
        with self._lock:
            key_lock = self._key_locks.setdefault(key, threading.Lock())
        with key_lock, self._places:
            # Another thread may have made it since `untouched` was read.
            is_new = key in untouched and key not in self._claimed
            self._claimed.add(key)
            if not is_new and self.experiment.attempts.graded([key]):
                return False
            shared = self._take_shared(request)
            trace, verdict = shared or self._make(request, is_new=is_new)
        if request.use.purpose == GENERATION:
            self._announce(request, trace)
        self.faults.note(request.use, verdict)
        return bool(shared)

    def _take_shared(self, request: Request) -> tuple[TaskTrace, Grade] | None:
        experiment, key, origin = self.experiment, request.use.key, self.components.origin
        if origin is None:
            return None
        with experiment.database.transaction():
            if not (found := experiment.attempts.take_shared(key, origin)):
                return None
            (payer, verdict), (account, grading) = found, _accounts(request)
            experiment.ledger.share(payer, account, grading.phase)
            attempt = experiment.attempts.get(key)
            assert attempt is not None
            trace = self._store_grade(request, attempt.result, verdict)
        self._report(request, "started")
        return trace, verdict

    def _make(self, request: Request, *, is_new: bool) -> tuple[TaskTrace, Grade]:
        attempt = None if is_new else self.experiment.attempts.get(request.use.key)
        if attempt:
            self._report(request, "started")
        else:
            attempt = self._attempt(request, is_new=is_new)
        _, account = _accounts(request)
        on_retry = partial(self._report, request, "retrying")
        verdict = self.grade(request.task, attempt, account, on_retry)
        return self._store_grade(request, attempt.result, verdict), verdict

    def _attempt(self, request: Request, *, is_new: bool) -> Attempt:
        """Make the attempt, on the bill and under the caps, and store it before it is graded."""
        account, _ = _accounts(request)
        control = Control(
            self._spend_limit,
            self.experiment,
            account,
            partial(self._search, request),
            seconds=self._time_limit_sec(request.task),
            cost_usd=self._config.max_attempt_cost_usd,
            is_new=is_new,
        )
        model = self.components.model.name if self.components.model else ""
        on_retry = partial(self._report, request, "retrying")
        with self._spend_limit.queueing(control):
            control.wait_for_budget()
            self._report(request, "started")
            try:
                attempt = self.jobs.attempt(
                    self._job(request), control, control.start_try, on_retry
                )
            except AttemptLost as lost:
                if lost.attempt:
                    control.settle(lost.attempt, model)
                raise
            return control.store(attempt, model, self.components.origin)

    def _job(self, request: Request) -> AttemptJob:
        task, memory, use = request
        sampling = [self._config.seed, use.repeat + 1, task.id, *filter(None, [use.memory])]
        return AttemptJob(
            experiment_name=self.experiment.name,
            generation=use.generation,
            agent_id=task.agent_id,
            task=self.specs[task.id],
            statement=task.statement,
            files=stored_tree(self.experiment.database, task),
            seed_package=memory.read_package(),
            seed=int(digest(*sampling)[:7], 16),
        )

    def _time_limit_sec(self, task: StoredTask) -> float | None:
        if self._config.runtime_timeout_sec < 0:
            return environment_of(self.specs[task.id], self._config).time_limit_sec()
        return self._config.runtime_timeout_sec or None

    def _search(self, request: Request, query: str) -> str:
        task, memory, use = request
        text, lessons = memory.search(query) if memory.search else (NO_MEMORY, [])
        found = [lesson.id for lesson in lessons]
        if use.purpose == GENERATION:
            self.experiment.lessons.mark_shown(use.generation, task.id, found)
        else:
            self.experiment.attempts.mark_found(use, found)
        return text

    def _store_grade(self, request: Request, result: RuntimeResult, verdict: Grade) -> TaskTrace:
        task, spec = request.task, self.specs[request.task.id]
        trace = TaskTrace(
            generation=request.use.generation,
            agent_id=task.agent_id,
            task_id=task.id,
            model_output=result.output,
            eval_result=verdict.result,
            native_score=verdict.score,
            tool_trace=result.tool_trace,
            runtime_meta=result.runtime_meta | ({"holdout": True} if task.holdout else {}),
            token_usage=result.token_usage,
            error=verdict.error,
            repo=spec.repo,
        )
        visible = admit(self.components.gate, spec, trace, holdout=task.holdout)
        self.experiment.attempts.grade(request.use.key, verdict, visible)
        if trace.error:
            log.warning("%s is unscored: %s", task.id, redact(trace.error))
        return trace

    def _announce(self, request: Request, trace: TaskTrace) -> None:
        observers = self.workers.observers
        if self._config.is_solved(trace.native_score):
            self.workers.count_solved(holdout=request.task.holdout)
        observers.on_task_trace(trace)
        if observers.listens_to("on_native_memory"):
            steps = [json.dumps(step) for step in trace.tool_trace] or [trace.model_output or ""]
            observers.on_native_memory(
                generation=trace.generation, agent_id=trace.agent_id, content="\n".join(steps)
            )
        self._report(request, "failed" if trace.error else "completed")

    def _report(self, request: Request, status: str) -> None:
        """Observers hear only of the attempts that give the run its scores."""
        task, _, use = request
        if use.purpose == GENERATION:
            self.workers.observers.on_task_status(
                generation=use.generation, agent_id=task.agent_id, task_id=task.id, status=status
            )


def _phase_of(purpose: str) -> str:
    return "attempt" if purpose == GENERATION else purpose


def _accounts(request: Request) -> tuple[Account, Account]:
    """Those of the attempt and of its grading, which only a generation bills apart."""
    task, _, use = request
    account = Account(use.generation, _phase_of(use.purpose), task.agent_id, use.key)
    return account, account._replace(phase="grade") if use.purpose == GENERATION else account
