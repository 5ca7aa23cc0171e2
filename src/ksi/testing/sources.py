"""The contract of a task source."""

from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from ksi.eval.registry import resolve_evaluator
from ksi.models import TaskSpec
from ksi.orchestrator.setup.options import args_with
from ksi.sandbox.base import SandboxSpec
from ksi.tasks.environment import TaskEnvironment
from ksi.tasks.loaders import load_tasks_for_source
from ksi.tasks.registry import source_of
from ksi.testing.contract import require, require_absent


def check_task_source(
    name: str,
    tasks_path: str | Path | None = None,
    *,
    hidden: Callable[[TaskSpec], Iterable[str]] = lambda task: (),
    **options: Any,
) -> list[TaskSpec]:
    """Check a registered source on sample tasks, and return them.

    It must load the same tasks twice, have hooks that work, and leave a fault unscored.
    `hidden(task)` gives texts, such as the answer, that the task's agent must not be shown.
    `options` are flags of the run, by name.
    """
    args = args_with({**options, "task_source": name, "tasks_path": tasks_path})
    tasks = load_tasks_for_source(**vars(args))
    again = load_tasks_for_source(**vars(args))
    require(tasks == again, "a second load gave other tasks, so a run could not be resumed")
    source = source_of(tasks[0])
    evaluator = source.default_evaluator
    require(resolve_evaluator(evaluator), f"the default evaluator {evaluator!r} is not registered")
    hint = source.distill_domain_hint
    require(isinstance(hint() if callable(hint) else hint, str | None), "the hint must be text")
    for task in tasks:
        require_absent(hidden(task), _shown(task, args), f"what the agent of {task.id!r} sees")
        if source.score_from_eval:
            score = source.score_from_eval({}, task=task)
            require(score is None, f"a result with no verdict must be unscored, not {score!r}")
    return tasks


def _shown(task: TaskSpec, args: Namespace) -> list[str]:
    source = source_of(task)
    environment = source.environment(task, args)
    require(isinstance(environment.sandbox_spec(), SandboxSpec), "expected a SandboxSpec")
    statement = source.task_markdown_builder(task) if source.task_markdown_builder else task.prompt
    prompts = [statement]
    if build := source.execution_prompt_builder:
        prompts = [build(task, has_memory=False, generation=1)]
        prompts += [build(task, has_memory=True, generation=2)]
    require(all(map(str.strip, prompts)), f"the agent of {task.id!r} gets an empty prompt")
    return [statement, *prompts, environment.keywords(), *_files(environment)]


def _files(environment: TaskEnvironment) -> Iterator[str]:
    """The names and contents of the starting files."""
    contents = dict(environment.starting_files())
    for name in contents:
        path = PurePosixPath(name)
        require(not path.is_absolute() and ".." not in path.parts, f"{name!r} is outside repo/")
    if folder := environment.starting_folder():
        require(folder.is_dir(), f"the starting folder {folder} does not exist")
        for file in folder.rglob("*"):
            relative = file.relative_to(folder)
            if file.is_file() and ".git" not in relative.parts:
                contents.setdefault(str(relative), file.read_bytes())
    for name, content in contents.items():
        yield name
        yield content if isinstance(content, str) else content.decode(errors="replace")
