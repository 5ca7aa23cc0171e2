"""The registry of evaluators."""

import os
from argparse import Namespace
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ksi.config.options import Option
from ksi.config.settings import GenerationConfig
from ksi.errors import RegistryError
from ksi.files.inputs import read_text
from ksi.models import TaskSpec
from ksi.plugins.calling import Lazy
from ksi.plugins.registry import Registry
from ksi.protocols import Evaluator, GradesByModel
from ksi.tasks.registry import ANSWER_OPTIONS

__all__ = [
    "EvaluatorSpec",
    "NoopEvaluator",
    "get_evaluator_spec",
    "register_evaluator",
    "resolve_evaluator",
    "supported_evaluators",
]


def _text_or_file(value: str) -> str:
    """The text is what a run stores, so that a resumed one notices another rubric."""
    return read_text(value).strip() if os.path.isfile(value) else value  # noqa: PTH113 (Path's raises on long text)


JUDGE_OPTIONS = (
    Option(
        "judge_rubric",
        help="what good work looks like, as text or in a file; a task's own rubric is added to it",
        type=_text_or_file,
        on_resume="regrade",
    ),
    Option("judge_model", help="the model that judges (default: --model)", on_resume="regrade"),
)


@dataclass(frozen=True)
class EvaluatorSpec:
    """An evaluator's name and its `factory(args)`.

    `visible_keys` names the result keys that later agents may read, besides the score, status,
    counts and `feedback`. An evaluator object may carry a `visible_keys` attribute instead.
    """

    name: str
    factory: Callable[[Namespace], Evaluator]
    aliases: tuple[str, ...] = ()
    description: str = ""
    options: tuple[Option, ...] = ()
    visible_keys: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.visible_keys, tuple | list | set | frozenset):
            raise RegistryError(f"the evaluator {self.name!r} needs its visible_keys as a tuple")


def visible_keys_of(evaluator: object) -> tuple[str, ...]:
    keys = getattr(evaluator, "visible_keys", ())
    if isinstance(keys, str):
        return (keys,)
    return tuple(keys) if isinstance(keys, Collection) else ()


def judge_of(evaluator: object, runs_model: str | None) -> str | None:
    """The name of the model that gives the scores, if one does."""
    if isinstance(evaluator, GradesByModel) and isinstance(evaluator.judge_model, str | None):
        return evaluator.judge_model or runs_model
    return None


class NoopEvaluator:
    """Leaves every attempt unscored."""

    def evaluate(self, *, task: TaskSpec, model_output: str, **kwargs: Any) -> dict[str, Any]:
        return {"status": "not_evaluated", "instance_id": task.id}


EVALUATORS = Registry("evaluator", EvaluatorSpec)

register_evaluator = EVALUATORS.register
resolve_evaluator = EVALUATORS.resolve
get_evaluator_spec = EVALUATORS.get
supported_evaluators = EVALUATORS.names

register_evaluator(
    EvaluatorSpec("none", lambda args: NoopEvaluator(), description="leaves attempts unscored")
)
register_evaluator(
    EvaluatorSpec(
        "command",
        Lazy("ksi.eval.command:build"),
        description="runs the task's command in a fresh copy of the agent's files",
    )
)
register_evaluator(
    EvaluatorSpec(
        "exact",
        Lazy("ksi.eval.exact:build"),
        description="compares the reply with the task's answer: text, number, math or label",
        options=ANSWER_OPTIONS,
    )
)
register_evaluator(
    EvaluatorSpec(
        "judge",
        Lazy("ksi.eval.judge:build"),
        description="has a model grade the answer and the diff against a rubric",
        options=JUDGE_OPTIONS,
    )
)


def make_evaluator(name: str, config: GenerationConfig) -> Evaluator:
    evaluator: Evaluator = EVALUATORS.build(name, Evaluator, config.to_args())
    if declared := EVALUATORS.get(name).visible_keys:
        # The keys travel with the object, which a program may hand to `ksi.run` later.
        with suppress(AttributeError):
            evaluator.visible_keys = (*declared, *visible_keys_of(evaluator))  # type: ignore[attr-defined]
    return evaluator
