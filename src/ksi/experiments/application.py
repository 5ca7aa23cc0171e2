"""The application as a runtime, and its metric's verdict as an evaluator."""

import json
import logging
import math
import threading
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any

from ksi.attempts.checks import checked_attempt
from ksi.errors import BudgetExhausted, InputError, ProviderUnavailable, RunStopped
from ksi.experiments.calls import Calls, outage_of
from ksi.experiments.examples import as_text, fields_of
from ksi.memory.database import encode
from ksi.memory.ledger import CUT_SHORT
from ksi.models import EvalResult, RuntimeResult, TaskSpec
from ksi.orchestrator.run import Run
from ksi.protocols import AttemptControl
from ksi.text import describe
from ksi.text.redaction import redact

log = logging.getLogger(__name__)

App = Callable[[Any, str], Any]
Metric = Callable[[Any, Any], Any]

APP_CALLS_KEY = "app_calls"
_VERDICT_KEY = "verdict"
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
        self._as_given = {task_id: _copy(each) for task_id, each in examples.items()}
        self._calls = calls
        self._max_calls = max_calls
        self._lock = threading.Lock()
        self._in_outage: dict[str, set[str]] = {"application": set(), "metric": set()}
        self._metric_faults, self._has_scored = 0, False
        self._warned_of: set[type] = set()

    def start(self, run: Run) -> None:
        self._run = run
        run.spend_limit.allows_unreported = self._max_calls is not None
        self._calls_made: int = run.experiment.steps.once(APP_CALLS_KEY, lambda: 0)

    def run_task(
        self, *, task: TaskSpec, agent_seed_package: dict[str, Any], **kwargs: Any
    ) -> RuntimeResult:
        control = kwargs["control"]
        example, result = self._unspoiled(task.id), RuntimeResult("")
        lessons = agent_seed_package.get("memory_md", "")
        try:
            answer = self._answer(task.id, example, lessons, control)
            result = answer.result
            verdict = self._verdict(task.id, example, answer.output, control)
        except _NoVerdict as error:
            verdict = {"native_score": None, "error": str(error)}
        except _Raised as raised:
            verdict = self._failure(raised.error)
        return replace(result, runtime_meta=result.runtime_meta | {_VERDICT_KEY: verdict})

    def _unspoiled(self, task_id: str) -> Any:
        """An app may append to an example's messages, which its next attempt must not see."""
        example, as_given = self._examples[task_id], self._as_given[task_id]
        return example if _is_like(example, as_given) else _copy(as_given)

    def _answer(self, task_id: str, example: Any, lessons: str, control: AttemptControl) -> _Answer:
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
        if _survives_the_store(answer.output):
            kept = ("output", "tool_trace", "runtime_meta")
            result = {key: value for key, value in asdict(answer.result).items() if key in kept}
            control.record(0, {"output": answer.output, "result": result})
        return answer

    def _read(self, returned: Any, lessons: str, control: AttemptControl) -> _Answer:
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

    def _verdict(
        self, task_id: str, example: Any, output: Any, control: AttemptControl
    ) -> EvalResult:
        call = partial(self._calls.call, self._metric, example, output)
        try:
            returned = self._with_retries("metric", call, task_id, control)
        except _Raised as raised:
            error = raised.error
            self._metric_faults += 1
            if not self._has_scored and self._metric_faults >= _EXAMPLES_IN_A_ROW:
                raise MetricError(f"the metric keeps raising {describe(error)}") from error
            raise _NoVerdict(f"the metric raised {describe(error)}") from error
        self._has_scored = True
        return _read_verdict(returned)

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
                self._warn_once(error, f"trying the {name} again after")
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
        self._warn_once(error, "an attempt scores 0, since the application raised")
        feedback = f"The application raised {describe(error)}"
        return {"native_score": 0.0, "status": "raised", "feedback": feedback}

    def _warn_once(self, error: Exception, introduction: str) -> None:
        if type(error) not in self._warned_of:
            self._warned_of.add(type(error))
            log.warning("%s %s", introduction, redact(describe(error)))


class MetricVerdict:
    """The evaluator. An attempt has no verdict only if it ran out of time."""

    works_in_memory = True

    def evaluate(self, *, runtime_meta: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        too_slow = {"native_score": 0.0, "feedback": "The application did not return in time."}
        return dict(runtime_meta.get(_VERDICT_KEY, too_slow))


def _read_verdict(returned: object) -> EvalResult:
    fields = _as_fields(returned)
    score, feedback = _number(fields.pop("score", None)), fields.pop("feedback", None)
    if score is None:
        raise MetricError(f"the metric returned {returned!r:.120}, which has no score. {_FORMS}")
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


def _copy(value: Any) -> Any:
    """Only dicts and lists are copied. Another object may hold a connection or the like."""
    if type(value) is dict:
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if type(value) is list else value


def _is_like(value: Any, copy: Any) -> bool:
    """`==` would not do, since arrays give no single answer to it."""
    if type(value) is type(copy) is dict:
        return value.keys() == copy.keys() and all(_is_like(value[key], copy[key]) for key in copy)
    if type(value) is type(copy) is list:
        return len(value) == len(copy) and all(map(_is_like, value, copy))
    return value is copy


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
    return type(value) in (str, int, float, bool, type(None))
