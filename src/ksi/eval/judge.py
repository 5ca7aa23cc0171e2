"""The `judge` evaluator: a model grades the work against a rubric."""

import re
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from ksi.errors import InputError, ModelError
from ksi.models import TaskSpec
from ksi.protocols import LLMCaller
from ksi.text import clip, digest, well_formed
from ksi.text.json_values import read_json_object
from ksi.text.redaction import redact
from ksi.text.templates import render

_BEST = 4
_PART_CHARS = 60_000
_TRIES = 2
_FILE_NAME = re.compile(r"\S+\.\w{1,8}")


class JudgeReply(BaseModel):
    reasons: str = Field(min_length=1)
    score: int = Field(json_schema_extra={"enum": list(range(_BEST + 1))}, ge=0, le=_BEST)


class JudgeEvaluator:
    """Reads a task's own `rubric`, and its known answer if it has one.

    `judge_model` is None for the run's own model.
    """

    def __init__(self, rubric: str | None = None, judge_model: str | None = None) -> None:
        self._rubric = rubric
        self.judge_model = judge_model

    def check_task(self, task: TaskSpec, environment: object, sandbox_factory: object) -> None:
        self._rubric_of(task)

    def evaluate(
        self,
        *,
        task: TaskSpec,
        model_output: str,
        llm: LLMCaller | None = None,
        diff: Callable[[], str] = str,
        **kwargs: Any,
    ) -> dict[str, Any]:
        if llm is None:
            raise InputError("the judge needs a model: pass llm= to its evaluate()")
        work = {
            "the work's final answer": model_output or "",
            "the work's changes to files": diff(),
        }
        if not any(text.strip() for text in work.values()):
            return _judged(
                task, JudgeReply(reasons="There is no answer and no changed file.", score=0)
            )
        known = task.metadata.get("answer", task.metadata.get("reference_answer", ""))
        parts = {"the task": task.prompt, "an answer that is known to be good": str(known), **work}
        shown = {
            name: clip(redact(well_formed(text), keep_dummy_keys=True), _PART_CHARS)
            for name, text in parts.items()
            if text.strip()
        }
        try:
            return _judged(task, self._ask(llm, self._rubric_of(task), shown))
        except ModelError as error:
            fault = f"the judge gave no verdict: {error}"
            return {"status": "judge_failed", "instance_id": task.id, "error": fault}

    def _rubric_of(self, task: TaskSpec) -> str:
        parts = (self._rubric, task.metadata.get("rubric"))
        if rubric := "\n\n".join(filter(None, parts)).strip():
            return rubric
        raise InputError(f"task {task.id!r} has no rubric for the judge: pass --judge-rubric")

    def _ask(self, llm: LLMCaller, rubric: str, parts: dict[str, str]) -> JudgeReply:
        # No text can hold its own hash, so none can end its part and speak as the prompt.
        mark = digest(*parts.values())[:16]
        system = render(__package__, "judge.system.j2", rubric=rubric, mark=mark)
        schema = {"name": "Verdict", "schema": JudgeReply.model_json_schema()}
        problem = ""
        for _ in range(_TRIES):
            user = render(__package__, "judge.user.j2", parts=parts, mark=mark, problem=problem)
            reply = llm.call(system, user, json_schema=schema, model=self.judge_model).text.strip()
            try:
                # Only a whole reply counts: JSON inside prose may be a quotation from the work.
                return JudgeReply.model_validate(read_json_object(reply, whole=True))
            except ValidationError as error:
                first = error.errors()[0]
                problem = ": ".join([*map(str, first["loc"]), first["msg"]])
            except ValueError as error:
                problem = str(error)
        raise ModelError(problem)


def build(args: Namespace) -> JudgeEvaluator:
    if _FILE_NAME.fullmatch(args.judge_rubric or ""):
        raise InputError(f"--judge-rubric: there is no file {args.judge_rubric}")
    return JudgeEvaluator(args.judge_rubric, args.judge_model)


def _judged(task: TaskSpec, verdict: JudgeReply) -> dict[str, Any]:
    return {
        "status": "judged",
        "instance_id": task.id,
        "native_score": verdict.score / _BEST,
        "feedback": verdict.reasons,
    }
