"""The application as a runtime, and its metric's verdict as an evaluator."""

import json
import logging
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any, Self

from ksi.attempts.session import checked_attempt
from ksi.errors import BudgetExhausted, InputError, ProviderUnavailable, RunStopped
from ksi.experiments.calls import Calls, outage_of
from ksi.experiments.examples import as_text, fields_of, own_copy
from ksi.knowledge.memory_builder import BY_STEP
from ksi.knowledge.selector import LessonText
from ksi.memory.database import encode
from ksi.memory.ledger import CUT_SHORT
from ksi.models import PROMPTS_KEY, EvalResult, RuntimeResult, TaskSpec
from ksi.orchestrator.run import Run
from ksi.protocols import AttemptControl
from ksi.text import describe
from ksi.text.redaction import redact

log = logging.getLogger(__name__)

App = Callable[[Any, LessonText], Any]
Metric = Callable[[Any, Any], Any]

APP_CALLS_KEY = "app_calls"
_VERDICT_KEY = "verdict"
_NOT_REPORTED = "[This step asked for its lessons. What it did is not reported.]"
_FIRST_RETRY_SEC, _LONGEST_RETRY_SEC = 0.25, 60.0
# So many examples in a row show that the fault is general, and not one example's.
_EXAMPLES_IN_A_ROW = 3
_FORMS = (
    "Return a number from 0 to 1 or a bool, a pair (score, feedback), "
    'or a dict such as {"score": 0.5, "feedback": "...", "another_number": 3}'
)
# A similarity of 1 can come out of float32 arithmetic as 1.0000001.
_SCORE_DIGITS = 6


class MetricError(InputError, RunStopped):
    """The metric is wrong, so more calls of the application would be wasted."""


class ResultError(InputError, RunStopped):
    """The application's `RuntimeResult` is malformed."""


class _NoVerdict(Exception):
    """The attempt stays unscored."""


class _Raised(Exception):
    """The user's function raised `error`, and no outage is to blame."""

    def __init__(self, error: Exception) -> None:
        self.error = error


@dataclass(frozen=True)
class _Answer:
    """`output` is for the metric, and `result` for the store."""

    output: Any
    result: RuntimeResult


class _Lessons(LessonText):
    """The text for one attempt. It records which steps ask for theirs."""

    steps_asked: list[str]

    def __new__(cls, text: str = "", by_step: Mapping[str, str] | None = None) -> Self:
        self = super().__new__(cls, text, by_step)
        self.steps_asked = []
        return self

    def for_step(self, step: str) -> str:
        text = super().for_step(step)
        self.steps_asked.append(step)
        return text


class Application:
    """Calls the app and then the metric, which needs the very object that the app returned."""

    works_in_memory = True

    def __init__(
        self,
        app: App,
        metric: Metric,
        examples: Mapping[str, Any],
        calls: Calls,
        max_calls: int | None,
    ) -> None:
        self._app, self._metric = app, metric
        self._examples = examples
        self._calls = calls
        self._max_calls = max_calls
        self._lock = threading.Lock()
        self._in_outage: dict[str, set[str]] = {"application": set(), "metric": set()}
        self._metric_faults, self._has_scored = 0, False
        self._warned_of: set[object] = set()

    def start(self, run: Run) -> None:
        self._run = run
        run.spend_limit.allows_unreported = self._max_calls is not None
        self._calls_made: int = run.experiment.steps.once(APP_CALLS_KEY, lambda: 0)

    def run_task(
        self, *, task: TaskSpec, agent_seed_package: dict[str, Any], **kwargs: Any
    ) -> RuntimeResult:
        control = kwargs["control"]
        example, result = own_copy(self._examples[task.id]), RuntimeResult("")
        lessons = _Lessons(agent_seed_package.get("memory_md", ""), agent_seed_package.get(BY_STEP))
        try:
            answer = self._answer(task.id, example, lessons, control)
            result = answer.result
            verdict = self._verdict(task.id, example, answer.output, control)
        except _NoVerdict as error:
            verdict = {"native_score": None, "error": str(error)}
        except _Raised as raised:
            verdict = self._failure(raised.error)
        return replace(result, runtime_meta=result.runtime_meta | {_VERDICT_KEY: verdict})

    def _answer(
        self, task_id: str, example: Any, lessons: _Lessons, control: AttemptControl
    ) -> _Answer:
        """An output that JSON can hold is journalled, so a stop in the metric costs no new call."""
        if journal := control.journal():
            return _Answer(journal[0]["output"], RuntimeResult(**journal[0]["result"]))

        def call() -> Any:
            self._count_call()
            return self._calls.call(self._app, example, lessons)

        try:
            returned = self._with_retries("application", call, task_id, control)
        except (_Raised, _NoVerdict):
            control.charge(CUT_SHORT)
            raise
        answer = self._read(returned, lessons, control)
        self._note_steps(answer.result, lessons.steps_asked)
        if _survives_the_store(answer.output):
            kept = ("output", "tool_trace", "runtime_meta")
            result = {key: value for key, value in asdict(answer.result).items() if key in kept}
            control.record(0, {"output": answer.output, "result": result})
        return answer

    def _read(self, returned: Any, lessons: _Lessons, control: AttemptControl) -> _Answer:
        if not isinstance(returned, RuntimeResult):
            return _Answer(returned, RuntimeResult(as_text(returned)))
        with_text = replace(returned, output=as_text(returned.output))
        attempt = checked_attempt(with_text, self, memory=lessons)
        result, run = attempt.result, self._run
        usual_model = str(result.runtime_meta.get("model") or (run.model and run.model.name) or "")
        for charge in result.usage or ():
            if charge.usage.total or charge.cost_usd is not None:
                control.charge(replace(charge, model=charge.model or usual_model))
        if returned.error:
            if not result.usage:
                control.charge(CUT_SHORT)
            raise _NoVerdict(returned.error)
        if attempt.error:
            raise ResultError(attempt.error)
        kept = RuntimeResult(result.output, result.tool_trace, result.runtime_meta)
        return _Answer(returned.output, kept)

    def _note_steps(self, result: RuntimeResult, asked: Sequence[str]) -> None:
        """Add a placeholder for each step that asked for its lessons but reported no messages."""
        entries = [*result.runtime_meta.get(PROMPTS_KEY, ()), *result.tool_trace]
        reported = {str(each["step"]) for each in entries if each.get("step")}
        for name in (each for each in dict.fromkeys(asked) if each not in reported):
            result.tool_trace.append({"type": "message", "text": _NOT_REPORTED, "step": name})
        for name in reported - set(asked) if asked else ():
            self._warn_once(name, f"the step {name!r} has messages, but never calls for_step")

    def _verdict(
        self, task_id: str, example: Any, output: Any, control: AttemptControl
    ) -> EvalResult:
        call = partial(self._calls.call, self._metric, example, output)
        try:
            returned = self._with_retries("metric", call, task_id, control)
        except _Raised as raised:
            cause = describe(raised.error)
            raise self._metric_fault(f"raised {cause}", f"raising {cause}") from raised.error
        if (verdict := _read_verdict(returned)) is None:
            cause = f"{returned!r:.120}, which has no score"
            raise self._metric_fault(f"returned {cause}", f"returning {cause}. {_FORMS}")
        self._has_scored = True
        return verdict

    def _metric_fault(self, once: str, always: str) -> Exception:
        """One example stays unscored, unless the metric has never given a score."""
        self._metric_faults += 1
        if not self._has_scored and self._metric_faults >= _EXAMPLES_IN_A_ROW:
            return MetricError(f"the metric keeps {always}")
        return _NoVerdict(f"the metric {once}")

    def _with_retries(
        self, name: str, call: Callable[[], Any], task_id: str, control: AttemptControl
    ) -> Any:
        """An outage that lasts leaves one example unscored, or stops the run if it hits several."""
        affected, retry = self._in_outage[name], 0
        while True:
            try:
                returned = call()
            except RunStopped:
                raise
            except Exception as error:
                outage = outage_of(error)
                if outage is None:
                    raise _Raised(error) from error
                if not outage.is_timeout:
                    affected.add(task_id)
                if retry == self._run.config.max_task_retries:
                    is_general = task_id in affected and len(affected) >= _EXAMPLES_IN_A_ROW
                    kind = ProviderUnavailable if is_general else _NoVerdict
                    raise kind(f"the {name} kept raising {redact(describe(error))}") from error
                self._warn_once(type(error), f"trying the {name} again after {describe(error)}")
                pause = max(outage.retry_after or 0, _FIRST_RETRY_SEC * 2**retry)
                control.wait(min(pause, _LONGEST_RETRY_SEC))
                retry += 1
            else:
                affected.clear()
                return returned

    def _count_call(self) -> None:
        """The count is stored, so that the cap covers resumed runs too."""
        steps = self._run.experiment.steps
        self._run.cancellation.check()
        with self._lock:
            made = self._calls_made
            if self._max_calls is not None and made >= self._max_calls:
                raise BudgetExhausted(
                    f"the application was called {made:,} times, and max_app_calls is "
                    f"{self._max_calls:,}"
                )
            steps.replace(APP_CALLS_KEY, made + 1)
            self._calls_made += 1

    def _failure(self, error: Exception) -> EvalResult:
        self._run.cancellation.raise_if_interrupted()
        feedback = f"The application raised {describe(error)}"
        self._warn_once(type(error), f"an attempt scores 0. {feedback}")
        return {"native_score": 0.0, "status": "raised", "feedback": feedback}

    def _warn_once(self, topic: object, message: str) -> None:
        if topic not in self._warned_of:
            self._warned_of.add(topic)
            log.warning("%s", redact(message))


class MetricVerdict:
    """The evaluator. An attempt has no verdict only if it ran out of time."""

    works_in_memory = True

    def evaluate(self, *, runtime_meta: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        too_slow = {"native_score": 0.0, "feedback": "The application did not return in time."}
        return dict(runtime_meta.get(_VERDICT_KEY, too_slow))


def _read_verdict(returned: object) -> EvalResult | None:
    """None if the metric gave no score, as with None or NaN. A score off the scale is raised."""
    fields = _as_fields(returned)
    score, feedback = _number(fields.pop("score", None)), fields.pop("feedback", None)
    if score is None or not math.isfinite(score):
        return None
    if not 0 <= round(score, _SCORE_DIGITS) <= 1:
        raise MetricError(
            f"the metric gave the score {score:g}. Scale it to run from 0 (worst) to 1 (best)"
        )
    metrics = {}
    for name, value in fields.items():
        number = _number(value)
        if number is None and value is not None:
            raise MetricError(
                f"the metric's {name!r} is {value!r:.80}. Keys other than score and feedback "
                "must hold numbers; put text in feedback"
            )
        if number is not None and math.isfinite(number):
            metrics[name] = number
    return {
        "native_score": abs(round(score, _SCORE_DIGITS)),
        "feedback": "" if feedback is None else as_text(feedback),
        "metrics": metrics,
    }


def _as_fields(returned: object) -> dict[str, Any]:
    if _number(returned) is not None:
        return {"score": returned}
    fields = fields_of(returned)
    if "score" not in fields and isinstance(returned, tuple | list) and len(returned) == 2:
        return {"score": returned[0], "feedback": returned[1]}
    return fields


def _number(value: Any) -> float | None:
    """NumPy and PyTorch have numbers and bools of their own, which are arrays of no dimension."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    return float(value) if isinstance(value, Real | Decimal) else None


def _survives_the_store(value: Any) -> bool:
    try:
        return _is_plain(value) and bool(json.loads(encode(value)) == value)
    except (ValueError, RecursionError):
        return False


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_plain(item) for key, item in value.items())
    if type(value) is list:
        return all(map(_is_plain, value))
    return type(value) in (str, _Lessons, int, float, bool, type(None))
