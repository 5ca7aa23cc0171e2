"""The contract of an evaluator."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ksi.api import run
from ksi.config.settings import GenerationConfig
from ksi.memory.records import VisibleAttempt
from ksi.models import RuntimeResult, TaskSpec, TaskTrace
from ksi.orchestrator.strategy import GenerationContext, RawAttemptsStrategy
from ksi.protocols import Evaluator
from ksi.testing.contract import require, require_absent
from ksi.testing.scripted import ScriptedModel


@dataclass(frozen=True)
class Submission:
    """What an agent left behind: its final message, and the `files` that it wrote in `repo/`."""

    task: TaskSpec
    output: str = ""
    files: Mapping[str, str | bytes] = field(default_factory=dict)
    runtime_meta: dict[str, Any] = field(default_factory=dict)
    tool_trace: list[dict[str, Any]] = field(default_factory=list)


def check_evaluator(
    evaluator: Evaluator | str,
    *,
    right: Submission,
    wrong: Submission,
    faults: Iterable[Submission] = (),
    hidden: Iterable[str] = (),
    **options: Any,
) -> None:
    """Grade submissions as a run does, with their source's scorer.

    `right` must be solved, `wrong` scored but not solved, and each of `faults` unscored. No text
    of `hidden` may reach later agents from the wrong one. `options` are flags of the run, by name.
    """
    usual = {"max_task_retries": 0, "skip_task_check": True}
    config = GenerationConfig.from_flags({**usual, **options, "generations": 1})
    trace, _ = _grade(config, evaluator, right)
    require(config.is_solved(trace.native_score), f"the right submission {_outcome(trace)}")
    trace, visible = _grade(config, evaluator, wrong)
    failed = trace.native_score is not None and not config.is_solved(trace.native_score)
    require(failed, f"the wrong submission {_outcome(trace)}")
    require_absent(hidden, _texts([each.model_dump() for each in visible]), "what agents may read")
    for number, fault in enumerate(faults, 1):
        trace, _ = _grade(config, evaluator, fault)
        require(
            trace.native_score is None, f"fault {number} must be unscored: it {_outcome(trace)}"
        )


def _grade(
    config: GenerationConfig, evaluator: Evaluator | str, submission: Submission
) -> tuple[TaskTrace, list[VisibleAttempt]]:
    reader = _Reader()
    (trace,) = run(
        config,
        [submission.task],
        runtime=_Submitter(submission),
        evaluator=evaluator,
        llm=ScriptedModel(),
        strategy=reader,
    )
    return trace, reader.visible


def _outcome(trace: TaskTrace) -> str:
    verdict = "is unscored" if trace.native_score is None else f"scored {trace.native_score}"
    return f"{verdict}: {trace.error or trace.eval_result}"


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    else:
        yield str(value)


@dataclass(frozen=True)
class _Submitter:
    submission: Submission

    def run_task(self, **kwargs: Any) -> RuntimeResult:
        given = self.submission
        for name, content in given.files.items():
            path = Path(kwargs["workspace"], "repo", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return RuntimeResult(given.output, given.tool_trace, given.runtime_meta)


class _Reader(RawAttemptsStrategy):
    def distill(self, ctx: GenerationContext) -> None:
        self.visible = ctx.knowledge.attempts()
