"""The registry of task sources."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ksi.config.options import Option
from ksi.config.settings import GenerationConfig
from ksi.errors import PluginError
from ksi.models import Picture, TaskSpec, TaskTrace
from ksi.plugins.calling import Lazy, blaming, call_accepting, check_protocol
from ksi.plugins.registry import Registry
from ksi.protocols import RuntimeExecutor
from ksi.tasks.environment import TaskEnvironment, UnloadedEnvironment, defines

HOOK_RESULTS: dict[str, type] = {
    "environment": TaskEnvironment,
    "execution_prompt_builder": str,
    "task_markdown_builder": str,
    "distill_domain_hint": object,
    "score_from_eval": object,
    "attempt_meta_builder": object,
    "trace_condensed": object,
    "pictures": object,
    "submission": object,
    "preview": str,
    "wrap_runtime": object,
}
_ENVIRONMENT_METHODS = {name for name, it in vars(TaskEnvironment).items() if callable(it)} - {
    "__init__"
}
__all__ = [
    "TaskSourceSpec",
    "get_spec",
    "get_task_source_spec",
    "register_task_source",
    "resolve_source",
    "resolve_task_source",
    "supported_task_sources",
]
ANSWER_OPTIONS = (
    Option(
        "answer_match",
        "auto",
        "how a reply is compared with the answer; auto decides by the answer column",
        choices=("auto", "text", "number", "math", "label"),
        on_resume="regrade",
    ),
    Option(
        "answer_pattern",
        help="a regular expression whose last match is the answer",
        on_resume="regrade",
    ),
)
_TABLE_OPTIONS = (
    Option("prompt_column", help="the column of questions (default: one with a usual name)"),
    Option(
        "prompt_template", help="the prompt, with {column} for a cell and {labels} for the labels"
    ),
    Option("choices_column", help="the column that lists choices (default: choices or options)"),
    Option(
        "choices_by",
        "auto",
        "how an answer names its choice: by letter, by position from 0 or 1, or by text",
        choices=("auto", "letter", "from-0", "from-1", "text"),
    ),
    Option("answer_column", help="the column of answers (default: one with a usual name)"),
    Option("id_column", help="the column of task ids (default: id or task_id, else row numbers)"),
    Option("explanation_column", help="a column that is added to the feedback"),
    Option("sheet", help="the sheet of a workbook (default: the one with the usual columns)"),
    Option(
        "holdout_path", help="a second table, whose rows are the hold-outs", type=Path, private=True
    ),
    Option("only_answers", (), "keep the rows with these answers (comma-separated)"),
    Option("sample_rows", 0, "draw this many rows, by --holdout-seed; 0: all", minimum=0),
    Option("sample_holdout_rows", 0, "the same for --holdout-path", minimum=0),
    *ANSWER_OPTIONS,
)


def guarded(hook: Callable[..., Any], name: str, source: str) -> Callable[..., Any]:
    """Wrap a source's hook, so that each of its faults is a `KsiError` that names the source."""
    culprit, expected = f"{name} of the task source {source!r}", HOOK_RESULTS.get(name, object)

    def call(*args: Any, **kwargs: Any) -> Any:
        with blaming(culprit):
            result = call_accepting(hook, *args, **kwargs)
        if not isinstance(result, expected):
            got = type(result).__name__
            raise PluginError(f"{culprit} returned {got}; expected {expected.__name__}")
        if isinstance(result, TaskEnvironment):
            _guard_methods(result, source)
        return result

    return call


def _guard_methods(environment: TaskEnvironment, source: str) -> None:
    """Shadow each method that the environment's class overrides with its guarded form."""
    if type(environment) is TaskEnvironment:
        return
    for name in _ENVIRONMENT_METHODS - vars(environment).keys():
        if defines(environment, name):
            vars(environment)[name] = guarded(getattr(environment, name), name, source)


@dataclass(frozen=True)
class TaskSourceSpec:
    """A family of tasks, and the hooks through which it reaches the engine. All are optional."""

    name: str
    aliases: tuple[str, ...] = ()
    default_evaluator: str = "none"
    description: str = ""
    options: tuple[Option, ...] = ()

    loader: Callable[..., list[TaskSpec]] | None = None
    """`loader(tasks_path, **options)`: gets each option of the run that its signature takes."""
    validate_tasks_path: Callable[..., str | None] | None = None
    """`validate_tasks_path(path, *, evals_path)`: what is wrong with the path, or None."""
    needs_tasks_path: bool = True
    required_metadata: tuple[str, ...] = ()
    """Keys that the loader sets. Without them, a task gets no hook that would read them."""
    environment: Callable[[TaskSpec, Namespace], TaskEnvironment] = TaskEnvironment
    score_from_eval: Callable[..., float | None] | None = None
    """`score_from_eval(eval_result, *, task)`: the score. None means unscored, and is final."""
    execution_prompt_builder: Callable[..., str] | None = None
    """`execution_prompt_builder(task, *, has_memory, generation)`: what the agent is told."""
    task_markdown_builder: Callable[[TaskSpec], str] | None = None
    """The text of `TASK.md`. By default the task's prompt."""
    distill_domain_hint: str | Callable[[], str] | None = None
    """Tells forums and the distiller what a useful lesson looks like in this domain."""
    attempt_meta_builder: Callable[[TaskTrace], dict[str, Any] | None] | None = None
    trace_condensed: Callable[..., str] | None = None
    """`trace_condensed(trace, *, insight_text)`: a summary of the visible part of an attempt."""
    pictures: Callable[..., list[Picture]] | None = None
    """`pictures(task, trace, *, show_hidden)`: draws an attempt, or the task if `trace` is None."""
    submission: Callable[[list[tuple[TaskSpec, TaskTrace | None]]], Any] | None = None
    """Turns each task's best attempt into the JSON that `ksi export --submission` writes."""

    preview: Callable[[TaskSpec], str] | None = field(default=None, kw_only=True)
    """Says how the file was read, with this task as an example. A run shows it before it pays."""

    is_offline: bool = False
    """The tasks never get the network."""
    upstream_strict: bool = False
    """Warn that `--no-drop-solved` carries answers forward."""
    delegates_runtime: bool = False
    """The command line passes the chosen runtime through `wrap_runtime(base, args)`."""
    wrap_runtime: Callable[[RuntimeExecutor, Namespace], RuntimeExecutor] | None = None

    # Accepted so that existing plugins load. They have no effect.
    prompt_kind: Any = None
    supports_mcp_arc: Any = False
    uses_repo_snapshots: Any = False
    supports_classification: Any = False
    needs_eval_records: Any = False
    arc_task_reference: Any = None
    approach_diagnosis: Any = None


TASK_SOURCES = Registry("task source", TaskSourceSpec)

register_task_source = TASK_SOURCES.register
resolve_task_source = resolve_source = TASK_SOURCES.resolve
get_task_source_spec = get_spec = TASK_SOURCES.get
supported_task_sources = TASK_SOURCES.names

_NO_SOURCE = TaskSourceSpec(name="")
_guarded_sources: dict[tuple[str, str | None], tuple[TaskSourceSpec, TaskSourceSpec]] = {}


def source_of(task: TaskSpec) -> TaskSourceSpec:
    """The source that the task names, or one without hooks. Its hooks raise only `KsiError`."""
    spec = resolve_task_source(task.metadata.get("task_source")) or _NO_SOURCE
    missing = next((key for key in spec.required_metadata if key not in task.metadata), None)
    known, safe = _guarded_sources.get((spec.name, missing), (None, spec))
    if known is not spec:  # A name may be registered anew, and a spec need not be hashable.
        safe = _with_guarded_hooks(_for_a_hand_built_task(spec, missing) if missing else spec)
        _guarded_sources[spec.name, missing] = spec, safe
    return safe


def environment_of(task: TaskSpec, config: GenerationConfig) -> TaskEnvironment:
    """Build the environment that the task's source gives it under these settings."""
    return source_of(task).environment(task, config.to_args())


def wrapped_for(
    source: TaskSourceSpec, runtime: RuntimeExecutor, config: GenerationConfig
) -> RuntimeExecutor:
    """Return the runtime, wrapped if the task source delegates it."""
    if source.delegates_runtime and source.wrap_runtime:
        runtime = source.wrap_runtime(runtime, config.to_args())
        check_protocol(runtime, RuntimeExecutor, f"wrap_runtime of {source.name!r} returned")
    return runtime


def _with_guarded_hooks(spec: TaskSourceSpec) -> TaskSourceSpec:
    hooks: dict[str, Any] = {
        name: guarded(hook, name, spec.name)
        for name in HOOK_RESULTS
        if callable(hook := getattr(spec, name))
    }
    return replace(spec, **hooks)


def _for_a_hand_built_task(spec: TaskSourceSpec, missing_key: str) -> TaskSourceSpec:
    """A program may name a source just for its scoring and hints, and bring its own runtime."""
    return replace(
        spec,
        environment=partial(UnloadedEnvironment, missing_key=missing_key),
        execution_prompt_builder=None,
        task_markdown_builder=None,
        pictures=None,
        submission=None,
    )


register_task_source(
    TaskSourceSpec(
        name="custom",
        default_evaluator="command",
        description="your own tasks, from a .jsonl or .json file",
        loader=Lazy("ksi.tasks.custom:load_tasks"),
        environment=Lazy("ksi.tasks.custom:CustomEnvironment"),
    )
)
register_task_source(
    TaskSourceSpec(
        name="table",
        default_evaluator="exact",
        description="questions and their answers, from CSV, JSON lines, Parquet or a workbook",
        options=_TABLE_OPTIONS,
        execution_prompt_builder=Lazy("ksi.tasks.table:execution_prompt"),
        preview=Lazy("ksi.tasks.table:preview"),
        loader=Lazy("ksi.tasks.table:load_tasks"),
        environment=Lazy("ksi.tasks.table:TableEnvironment"),
    )
)
