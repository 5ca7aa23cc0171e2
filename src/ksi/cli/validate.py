"""`ksi validate`: checks a task set before money is spent on it."""

from __future__ import annotations

import json
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ksi.cli.parser import PLUGINS, add_run_flags, config_from
from ksi.cli.run import load_tasks
from ksi.cli.terminal import say
from ksi.config import ATTEMPTS, TASKS, GenerationConfig
from ksi.models import TAMPERED_KEY
from ksi.outputs import replacing
from ksi.text import clip

if TYPE_CHECKING:
    from ksi.experiments.validate import Validation
    from ksi.memory.attempts import Grade

_DETAIL_CHARS = 600
_NOT_FOUND = 127


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--output-json", metavar="PATH", help="write each task's two scores here")
    parser.add_argument(
        "--seed", type=int, metavar="N", default=SUPPRESS, help="for a source that draws its tasks"
    )
    add_run_flags(parser, groups=(TASKS, ATTEMPTS, PLUGINS))


def not_from_config(args: Namespace) -> set[str]:
    return {"output_json"}


def execute(args: Namespace) -> int:
    from ksi.experiments.validate import validate
    from ksi.orchestrator.setup.destinations import check_destinations

    config = config_from(vars(args))
    check_destinations(config)
    results = validate(config, load_tasks(config))
    if config.output_json:
        _write(results, Path(config.output_json))
    problems = {each.task_id: [*_problems(each, config)] for each in results}
    for task_id, found in problems.items():
        for problem in found:
            say(f"{task_id}: {problem}")
    for each in results:
        if each.reference is None and _lacks_a_program(each.untouched):
            say(f"{each.task_id}: note: its command may need a `setup`{_why(each.untouched)}")
    faulty = sum(map(bool, problems.values()))
    say(f"Tasks checked: {len(results)}. With a problem: {faulty}.")
    if lacking := sum(each.reference is None for each in results):
        say(f"Without a reference, so not shown to be solvable: {lacking}.")
    return 1 if faulty else 0


def _problems(result: Validation, config: GenerationConfig) -> Iterator[str]:
    untouched, reference = result.untouched, result.reference
    if untouched.score is None:
        yield f"no verdict untouched{_why(untouched)}"
    elif config.is_solved(untouched.score):
        yield f"passes untouched, with the score {untouched.score:g}"
    if reference and reference.score is None:
        yield f"no verdict with its reference{_why(reference)}"
    elif reference and not config.is_solved(reference.score):
        yield f"fails with its reference, with the score {reference.score:g}{_why(reference)}"
    if reference and (undone := reference.result.get(TAMPERED_KEY)):
        yield (
            f"its reference is flagged for {clip(', '.join(undone), _DETAIL_CHARS)}. "
            "If the task asks for that change, list only the other files in eval.protected"
        )


def _lacks_a_program(grade: Grade) -> bool:
    """No problem in itself, since it may be the agent who is to write that program."""
    said = str(grade.result.get("stderr_tail"))
    return grade.result.get("exit_code") == _NOT_FOUND or ": No module named pytest" in said


def _why(grade: Grade) -> str:
    """For the task's author, so hidden output is shown too."""
    tails = [text for key, text in grade.result.items() if key.endswith("_tail") and text]
    said = grade.error or grade.result.get("feedback") or "\n".join(map(str, tails))
    lines = clip(str(said or grade.result.get("status") or "").strip(), _DETAIL_CHARS).splitlines()
    return "".join(f"\n    {line}" for line in lines)


def _write(results: Sequence[Validation], path: Path) -> None:
    tasks = [
        {
            "task_id": each.task_id,
            "untouched_score": each.untouched.score,
            "reference_score": each.reference.score if each.reference else None,
        }
        for each in results
    ]
    with replacing(path) as file:
        file.write(json.dumps({"tasks": tasks}, indent=2) + "\n")
