"""What runs on a worker: each process builds the components once, and takes one job at a time."""

import atexit
import pickle
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from ray import cloudpickle

from ksi.attempts.executor import LocalExecutor
from ksi.attempts.jobs import AttemptJob, GradeJob
from ksi.attempts.ray.rpc import ModelFacts, RemoteControl, RemoteModel, portable
from ksi.attempts.ray.uploads import Upload, Uploader, download, relocated, upload_together
from ksi.config.settings import GenerationConfig
from ksi.errors import InputError
from ksi.eval.registry import EVALUATORS, make_evaluator
from ksi.llm.chat import ChatModel
from ksi.llm.hosts import HOSTS
from ksi.llm.settings import ModelSettings, provider_environment
from ksi.memory.attempts import Attempt, Grade
from ksi.models import TaskSpec
from ksi.plugins.loading import load_plugins
from ksi.plugins.registry import Registry
from ksi.runtime.registry import RUNTIMES, close_runtime, make_runtime
from ksi.sandbox.base import SandboxSpec
from ksi.sandbox.containers import DEFAULT_MEMORY_MB
from ksi.tasks.environment import GradesApart
from ksi.tasks.registry import TASK_SOURCES, environment_of, wrapped_for
from ksi.tasks.starting import ORIGIN_KEYS
from ksi.text import describe
from ksi.text.redaction import register_secret
from ksi.workspace.trees import BlobsInMemory

_REGISTRIES: tuple[Registry[Any], ...] = (TASK_SOURCES, EVALUATORS, RUNTIMES)
_UNPICKLABLE = (pickle.PicklingError, TypeError, AttributeError, RuntimeError)
# An agent outside a container mostly waits for its model.
_LIGHT_CPUS = 0.25
_control = RemoteControl()
_executors: dict[str, LocalExecutor] = {}


@dataclass(frozen=True)
class WorkerSetup:
    """All that a worker needs to build its executor.

    Pickles stay bytes until the plugins that they may refer to are loaded.
    """

    id: str
    flags: dict[str, Any]
    source: str
    uploads: list[Upload]
    specs: list[tuple[int, str, bytes]]
    objects: dict[str, bytes]
    model: ModelFacts | None
    provider_env: dict[str, str]

    @classmethod
    def of(
        cls,
        config: GenerationConfig,
        source: str,
        given: dict[str, object],
        model: ChatModel | None,
        tasks: Iterable[TaskSpec],
        uploader: Uploader,
    ) -> "WorkerSetup":
        sources = {source, *(task.metadata.get("task_source") for task in tasks)}
        runtime = None if "runtime" in given else RUNTIMES.get(config.runtime)
        evaluator = None if "evaluator" in given else EVALUATORS.get(config.evaluator)
        used: list[Any] = [*filter(None, [*map(TASK_SOURCES.resolve, sources), runtime, evaluator])]
        return cls(
            id=uuid.uuid4().hex,
            flags=config.flags(),
            source=source,
            uploads=[
                *_plugin_uploads(config.plugin),
                *uploader.upload(_option_paths(used, config)),
            ],
            specs=list(_pickled_specs(used)),
            objects={seam: _pickled(seam, component) for seam, component in given.items()},
            model=ModelFacts.of(model) if model else None,
            provider_env=provider_environment(ModelSettings.of(config))
            if runtime and not runtime.takes_model
            else {},
        )

    def build(self, control: RemoteControl) -> LocalExecutor:
        for host in HOSTS.values():
            register_secret(self.provider_env.get(host.key_variable))
        config = GenerationConfig.from_flags(relocated(self.flags, download(self.uploads)))
        load_plugins(config.plugin)
        for position, name, pickled in self.specs:
            registry = _REGISTRIES[position]
            own = registry.resolve(name)
            if own is None or registry.package_of(own) == "ksi":
                registry.register(pickle.loads(pickled), replace=True)
        given = {seam: pickle.loads(pickled) for seam, pickled in self.objects.items()}
        model = RemoteModel(control, self.model) if self.model else None
        if (runtime := given.get("runtime")) is None:
            runtime = make_runtime(config.runtime, config, self.provider_env, model)
            runtime = wrapped_for(TASK_SOURCES.get(self.source), runtime, config)
        evaluator = given.get("evaluator") or make_evaluator(str(config.evaluator), config)
        return LocalExecutor(config, runtime, evaluator, model)


def _option_paths(specs: Iterable[Any], config: GenerationConfig) -> list[Path]:
    names = [option.name for spec in specs for option in spec.options if option.parser is Path]
    return [Path(value) for name in names if (value := config.options.get(name))]


def _plugin_uploads(plugins: Iterable[str]) -> Iterator[Upload]:
    """A plugin's file or package travels with the modules beside it that have been imported."""
    for path in filter(Path.is_absolute, map(Path, plugins)):
        while (path.parent / "__init__.py").is_file():
            path = path.parent
        names = {path.name}
        for name, module in list(sys.modules.items()):
            file = Path(getattr(module, "__file__", None) or "")
            top = file.parent if file.name == "__init__.py" else file
            if top.parent == path.parent and "." not in name and name != "ksi":
                names.add(top.name)
        if upload := upload_together(path.parent, sorted(names)):
            yield upload


def _pickled_specs(used: list[Any]) -> Iterator[tuple[int, str, bytes]]:
    """A program may register specs in its own script, which no worker imports."""
    for position, registry in enumerate(_REGISTRIES):
        for spec in registry.specs():
            if spec in used and registry.package_of(spec) != "ksi":
                with suppress(*_UNPICKLABLE):
                    yield position, spec.name, cloudpickle.dumps(spec)


def _pickled(seam: str, component: object) -> bytes:
    try:
        return bytes(cloudpickle.dumps(component))
    except _UNPICKLABLE as error:
        raise InputError(
            f"the {seam} {type(component).__name__} cannot be sent to Ray's workers "
            f"({describe(error)}); register it, and pass its name"
        ) from error


class Needs(NamedTuple):
    cpus: float = _LIGHT_CPUS
    memory_mb: int = 0


def serve(
    setup: WorkerSetup, broker: Any, channel: int, work: Callable[..., Any], *arguments: Any
) -> Any:
    """The one function that Ray runs. It returns the work's result, or its error."""
    _control.connect(broker, channel)
    try:
        if setup.id not in _executors:
            _executors[setup.id] = setup.build(_control)
            atexit.register(close_runtime, _executors[setup.id].runtime)
        return work(_executors[setup.id], *arguments)
    except Exception as error:  # noqa: BLE001 (it is raised again on the driver)
        return portable(error)


def check(
    executor: LocalExecutor, sent: Sequence[tuple[TaskSpec, list[Upload]]]
) -> dict[str, tuple[Needs, Needs]]:
    """What each task needs for its attempt, and for its grading."""
    tasks = [_local(task, uploads) for task, uploads in sent]
    executor.check(tasks)
    return {task.id: _needs(executor, task) for task in tasks}


def attempt(
    executor: LocalExecutor, job: AttemptJob, uploads: list[Upload], blobs: BlobsInMemory
) -> tuple[Attempt, BlobsInMemory]:
    job = replace(job, task=_local(job.task, uploads))
    _control.call("start")
    result = executor.attempt(job, _control, blobs)
    return result, BlobsInMemory.holding(result.change.values(), blobs)


def grade(
    executor: LocalExecutor, job: GradeJob, uploads: list[Upload], blobs: BlobsInMemory
) -> Grade:
    return executor.grade(replace(job, task=_local(job.task, uploads)), _control, blobs)


def _local(task: TaskSpec, uploads: list[Upload]) -> TaskSpec:
    """The copy of a starting folder holds just the task's files, and is no checkout."""
    metadata = {key: value for key, value in task.metadata.items() if key not in ORIGIN_KEYS}
    return replace(task, metadata=relocated(metadata, download(uploads)))


def _needs(executor: LocalExecutor, task: TaskSpec) -> tuple[Needs, Needs]:
    spec = environment_of(task, executor.config).sandbox_spec()
    evaluator = executor.evaluator
    for_grading = evaluator.sandbox_spec(task) if isinstance(evaluator, GradesApart) else spec
    return _needs_of(spec, executor.config), _needs_of(for_grading, executor.config)


def _needs_of(spec: SandboxSpec, config: GenerationConfig) -> Needs:
    usual = Needs()
    if spec.needs_container or config.container_image:
        usual = Needs(config.container_cpus, config.container_memory_mb or DEFAULT_MEMORY_MB)
    return Needs(spec.cpus or usual.cpus, spec.memory_mb or usual.memory_mb)
