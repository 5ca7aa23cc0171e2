"""Turns what the verifier left in an attempt's record into a result."""

import logging
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from ksi.eval.score import score_from_eval_results
from ksi.models import TaskSpec

log = logging.getLogger(__name__)

OUTCOME_KEY = "verifier_outcome"
_NO_REWARD = "verifier_did_not_produce_reward"


class TerminalBench2Evaluator:
    """Reports the verifier's reward. The verifier ran in the agent's container, now gone."""

    def evaluate(
        self, *, task: TaskSpec, runtime_meta: Mapping[str, Any] | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        outcome = (runtime_meta or {}).get(OUTCOME_KEY) or {
            "error": "the runtime started no container through its sandbox_factory"
        }
        result = {"instance_id": task.id, "task_type": "terminal_bench_2", **outcome}
        rewards = outcome.get("rewards", {})
        reward = next(iter(rewards.values())) if len(rewards) == 1 else rewards.get("reward")
        if reward is None:
            result.setdefault("error", 'the verifier gave several rewards, and none is "reward"')
            return {**result, "status": _NO_REWARD, "native_score": None}
        if outcome.get("report_missing") and not reward:
            log.warning("%s: no ctrf.json; its tests may have failed to install", task.id)
        return {**result, "status": "ok", "native_score": reward, "resolved": reward >= 1}


def build(args: Namespace) -> TerminalBench2Evaluator:
    return TerminalBench2Evaluator()


def score(eval_result: Mapping[str, Any], *, task: TaskSpec) -> float | None:
    return None if eval_result.get("status") == _NO_REWARD else score_from_eval_results(eval_result)
