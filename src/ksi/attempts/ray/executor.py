"""The driver's side: sends each job to the cluster, and answers it while it runs."""

import itertools
import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError, TaskCancelledError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ksi.attempts.jobs import AttemptJob, GradeJob, Unsupervised
from ksi.attempts.ray import worker
from ksi.attempts.ray.rpc import RequestHandler, RpcBroker
from ksi.attempts.ray.uploads import Upload, Uploader
from ksi.attempts.ray.worker import Needs, WorkerSetup
from ksi.config.settings import GenerationConfig
from ksi.errors import Cancelled, KsiError, SandboxUnavailable, TransientError
from ksi.llm.chat import ChatModel
from ksi.memory.attempts import Attempt, Grade
from ksi.models import TaskSpec
from ksi.protocols import AttemptControl
from ksi.tasks.registry import environment_of
from ksi.tasks.starting import origin_of
from ksi.text import describe
from ksi.workspace.trees import Blobs, BlobsInMemory

log = logging.getLogger(__name__)

_MOST_LOSSES = 5
_CHECKED_AT_ONCE = 200
_MOST_CHANNELS = 100_000
_POLL_SEC = 1.0


class RayExecutor:
    """Runs each job on a worker, which rebuilds the runtime and the evaluator from `config`.

    `source` names the task source. `given` holds the "runtime" or "evaluator" that came as an
    object, and is pickled instead.
    """

    def __init__(
        self,
        config: GenerationConfig,
        source: str,
        given: dict[str, object],
        model: ChatModel | None,
        tasks: Sequence[TaskSpec],
        *,
        may_grow: bool,
    ) -> None:
        self._may_grow = may_grow
        self._model = model
        self._config = config
        self._uploader = Uploader()
        self._setup = ray.put(WorkerSetup.of(config, source, given, model, tasks, self._uploader))
        self._serve: Any = ray.remote(max_retries=0)(worker.serve)
        self._broker: Any = (
            ray.remote(RpcBroker)
            .options(num_cpus=0, max_concurrency=_MOST_CHANNELS, **_on(_own_node()))
            .remote()
        )
        self._channels = itertools.count()
        self._running: dict[int, ray.ObjectRef[Any]] = {}
        self._needs: dict[str, tuple[Needs, Needs]] = {}

    def check(self, tasks: Sequence[TaskSpec]) -> None:
        """Check every task on some worker, and every node with one task."""
        sent = [(task, self._uploads(task)) for task in tasks]
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        if not nodes:
            log.warning("the Ray cluster has no node with CPUs; waiting for one")
        for node in nodes:
            placement = {"num_cpus": 0, **_on(node["NodeID"])}
            with suppress(TransientError):  # The node has left since.
                self._run(placement, Unsupervised(), worker.check, sent[:1])
        for start in range(0, len(sent), _CHECKED_AT_ONCE):
            batch = sent[start : start + _CHECKED_AT_ONCE]
            self._needs |= self._run(_resources(Needs()), Unsupervised(), worker.check, batch)
        resources = [node["Resources"] for node in nodes]
        for needs in {for_attempt for for_attempt, _ in self._needs.values()}:
            self._check_fit(needs, resources)
        self._needs = {
            task_id: (for_attempt, _within(for_grading, for_attempt, resources))
            for task_id, (for_attempt, for_grading) in self._needs.items()
        }

    def attempt(self, job: AttemptJob, control: AttemptControl, blobs: Blobs) -> Attempt:
        sent = BlobsInMemory.holding(job.files.values(), blobs)
        result: tuple[Attempt, BlobsInMemory] = self._run_job(worker.attempt, job, control, sent)
        attempt, written = result
        change = {
            path: entry and entry._replace(digest=blobs.put(written.get(entry.digest)))
            for path, entry in attempt.change.items()
        }
        return replace(attempt, change=change)

    def grade(self, job: GradeJob, meter: AttemptControl, blobs: Blobs) -> Grade:
        sent = BlobsInMemory.holding([*job.files.values(), *job.attempt.change.values()], blobs)
        grade: Grade = self._run_job(worker.grade, job, meter, sent)
        return grade

    def abort(self) -> None:
        for running in list(self._running.values()):
            ray.cancel(running)

    def _check_fit(self, needs: Needs, nodes: list[dict[str, float]]) -> None:
        asked = _resources(needs)
        if any(asked["num_cpus"] <= it["CPU"] and asked["memory"] <= it["memory"] for it in nodes):
            return
        problem = f"no Ray node has the {needs.cpus:g} CPUs and {needs.memory_mb} MB a task needs"
        if not self._may_grow:
            raise SandboxUnavailable(problem)
        log.warning("%s; such tasks wait until the cluster grows", problem)

    def _uploads(self, task: TaskSpec) -> list[Upload]:
        environment = environment_of(task, self._config)
        origin, folder = origin_of(environment), environment.starting_folder()
        others = self._uploader.upload(it for it in environment.host_paths() if it != folder)
        return (
            [*others, self._uploader.upload_origin(origin, folder)] if origin and folder else others
        )

    def _run_job(
        self,
        work: Callable[..., Any],
        job: AttemptJob | GradeJob,
        control: AttemptControl,
        blobs: BlobsInMemory,
    ) -> Any:
        for_attempt, for_grading = self._needs[job.task.id]
        resources = _resources(for_grading if isinstance(job, GradeJob) else for_attempt)
        return self._run(resources, control, work, job, self._uploads(job.task), blobs)

    def _run(self, options: dict[str, Any], control: AttemptControl, *call: Any) -> Any:
        """A job whose worker is lost starts again elsewhere, and replays its journal there."""
        handler = RequestHandler(control, self._model, waiting_since=time.monotonic())
        for _ in range(_MOST_LOSSES):
            try:
                result = self._run_once(options, handler, call)
            except TaskCancelledError as error:
                raise Cancelled("interrupted") from error
            except RayActorError as error:
                raise SandboxUnavailable(f"the driver lost Ray: {describe(error)}") from error
            except RayTaskError as error:
                raise SandboxUnavailable(
                    "the Ray cluster cannot run KSI; each node needs the driver's versions of "
                    f"Python, Ray, KSI and installed plugins: {describe(error)}"
                ) from error
            except RayError as error:
                log.warning("a Ray worker was lost (%s); its job runs again", type(error).__name__)
                handler.lose_worker()
                continue
            if isinstance(result, KsiError):
                raise result
            return result
        raise TransientError(f"the job lost its Ray worker {_MOST_LOSSES} times")

    def _run_once(
        self, options: dict[str, Any], handler: RequestHandler, call: tuple[Any, ...]
    ) -> Any:
        channel, response = next(self._channels), None
        job = self._serve.options(**options).remote(self._setup, self._broker, channel, *call)
        self._running[channel] = job
        try:
            while True:
                request = self._broker.listen.remote(channel, response)
                while not (ready := ray.wait([job, request], timeout=_POLL_SEC)[0]):
                    handler.control.wait(0)  # The run may stop while the job is in Ray's queue.
                if job in ready:
                    return ray.get(job)
                response = handler.handle(ray.get(request))
        except KsiError:
            ray.cancel(job)
            raise
        finally:
            del self._running[channel]
            self._broker.close.remote(channel)


def _own_node() -> str:
    return ray.get_runtime_context().get_node_id()


def _on(node: str) -> dict[str, Any]:
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def _within(wanted: Needs, least: Needs, nodes: list[dict[str, float]]) -> Needs:
    """A grading's limits are a ceiling that few reach, so a smaller node is taken whole."""
    if wanted == least or not nodes:
        return wanted
    largest = max(nodes, key=lambda node: node["memory"])
    return Needs(
        min(wanted.cpus, largest["CPU"]), min(wanted.memory_mb, int(largest["memory"]) // 2**20)
    )


def _resources(needs: Needs) -> dict[str, Any]:
    # Above one, Ray takes only whole CPUs.
    cpus = needs.cpus if needs.cpus < 1 else math.ceil(needs.cpus)
    return {"num_cpus": cpus, "memory": needs.memory_mb * 2**20}
