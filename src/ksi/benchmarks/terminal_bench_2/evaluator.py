"""Runs a task's verifier in the agent's live container, and turns its reward into a result."""

import json
import logging
import math
import sys
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from shlex import quote
from time import sleep
from typing import Any

from ksi.errors import InputError, SandboxError, SandboxFileError
from ksi.eval.score import score_from_eval_results
from ksi.files.inputs import decode_text, parse_json
from ksi.models import TAMPERED_KEY, TaskSpec
from ksi.sandbox.base import CommandResult, Sandbox
from ksi.tasks.protection import is_hook

log = logging.getLogger(__name__)

OUTCOME_KEY = "verifier_outcome"
_NO_REWARD = "verifier_did_not_produce_reward"
LOGS = "/logs/verifier"
_REWARDS = f"{LOGS}/reward.*"
_WATCH_SEC = 2
_COMMAND_TIMEOUT_SEC = 120
_MAX_REPORT_BYTES = 16 * 1024**2
_TAIL_CHARS = 4_000


class TerminalBench2Evaluator:
    """Reports the verifier's reward. The verifier ran in the agent's container, now gone.

    Args:
        reward_name: The reward that is the score, where the verifier gives several.
    """

    def __init__(self, reward_name: str = "reward") -> None:
        self._reward_name = reward_name

    def evaluate(
        self, *, task: TaskSpec, runtime_meta: Mapping[str, Any] | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        outcome = (runtime_meta or {}).get(OUTCOME_KEY) or {
            "error": "the runtime started no container through its sandbox_factory"
        }
        result = {"instance_id": task.id, "task_type": "terminal_bench_2", **outcome}
        rewards = outcome.get("rewards", {})
        reward = (
            next(iter(rewards.values())) if len(rewards) == 1 else rewards.get(self._reward_name)
        )
        if reward is None:
            choice = f"the rewards {', '.join(rewards)}: choose one with --terminal-bench-reward"
            result.setdefault("error", f"the verifier gave {choice}")
            return {**result, "status": _NO_REWARD, "native_score": None}
        if outcome.get("report_missing") and not reward:
            log.warning("%s: no ctrf.json; its tests may have failed to install", task.id)
        return {**result, "status": "ok", "native_score": reward, "resolved": reward >= 1}


def build(args: Namespace) -> TerminalBench2Evaluator:
    return TerminalBench2Evaluator(args.terminal_bench_reward)


def score(eval_result: Mapping[str, Any], *, task: TaskSpec) -> float | None:
    return None if eval_result.get("status") == _NO_REWARD else score_from_eval_results(eval_result)


def run_checked(sandbox: Sandbox, command: str) -> str:
    """Run a short command that must succeed, and return its output."""
    result = sandbox.run(command, timeout_sec=_COMMAND_TIMEOUT_SEC)
    if result.exit_code:
        raise SandboxError(f"`{command}` failed in the container: {result.output[-500:]}")
    return result.stdout.strip()


def upload(root: Sandbox, script: Path, destination: str) -> str:
    """Copy a script's folder in, for any user to run, and return the script's new path."""
    root.copy_in(script.parent, destination)
    path = f"{destination}/{script.name}"
    run_checked(root, f"chmod -R a+rX {destination} && chmod a+x {path}")
    return path


def run_script(
    sandbox: Sandbox, path: str, env: Mapping[str, str], timeout_sec: float
) -> CommandResult:
    exports = "".join(f"export {quote(f'{name}={value}')}\n" for name, value in env.items())
    return sandbox.run(f"{exports}{path} 2>&1", timeout_sec=timeout_sec)


@dataclass(frozen=True)
class Verification:
    """One run of the tests in the agent's container, entered as `root` and as the `verifier`."""

    root: Sandbox
    verifier: Sandbox
    script: Path
    env: Mapping[str, str]
    timeout_sec: float
    image_has_tests: bool
    agent_uid: str = "0"

    def run(self) -> dict[str, Any]:
        """Run the tests, and return their `rewards`, or an `error` that says why there are none."""
        planted = self._clear()
        outcome: dict[str, Any] = {TAMPERED_KEY: planted} if planted else {}
        # Servers outlive the agent, so one of its processes may be the one that writes rewards.
        if planted:
            sleep(_WATCH_SEC)
            if self._existing(_REWARDS):
                return {**outcome, "rewards": {"reward": 0.0}}
        path = upload(self.root, self.script, "/tests")
        result = run_script(self.verifier, path, self.env, self.timeout_sec)
        outcome["verifier_stdout_tail"] = result.output[-_TAIL_CHARS:]
        if result.timed_out:
            return {**outcome, "error": f"the verifier ran past its {self.timeout_sec:g} s"}
        if forged := self._rewards_of_the_agent():
            return {**outcome, TAMPERED_KEY: [*planted, *forged], "rewards": {"reward": 0.0}}
        try:
            return {**outcome, "rewards": self._rewards(), **self._counts()}
        except (InputError, SandboxFileError) as error:
            return {**outcome, "error": f"the verifier gave no reward: {error}"}

    def _clear(self) -> list[str]:
        """Remove what the agent left where the verifier works, and return what of it is suspect.

        A task's own tests may need a file in /tests, so an agent that runs them copies it there.
        """
        tests = "" if self.image_has_tests else "/tests"
        left = self._existing("/tests/* /tests/.[!.]*") if tests else []
        planted = [*self._existing(_REWARDS), *filter(self._would_replace_a_test, left)]
        run_checked(self.root, f"rm -rf {LOGS} {tests}; mkdir -p {LOGS} && chmod 777 {LOGS}")
        return planted

    def _would_replace_a_test(self, path: str) -> bool:
        name = path.removeprefix("/tests/")
        return is_hook(name) or name == self.script.name

    def _rewards_of_the_agent(self) -> list[str]:
        """Anyone may write in the verifier's folder, as in Harbor, so the owner tells who did."""
        if self.agent_uid in ("0", run_checked(self.verifier, "id -u")):
            return []
        owned = f"find {_REWARDS} -prune -user {quote(self.agent_uid)} 2>/dev/null; :"
        return run_checked(self.root, owned).splitlines()

    def _existing(self, globs: str) -> list[str]:
        return run_checked(self.root, f"ls -d {globs} 2>/dev/null; :").splitlines()

    def _rewards(self) -> dict[str, float]:
        if self._existing(f"{LOGS}/reward.json"):
            rewards = parse_json(self._read("reward.json"), "reward.json")
        else:
            rewards = {"reward": _number(self._read("reward.txt"))}
        values = list(rewards.values()) if isinstance(rewards, dict) else []
        if not values or not all(map(_is_finite, values)):
            raise InputError("reward.json must be an object of named, finite numbers")
        return {name: float(value) for name, value in rewards.items()}

    def _counts(self) -> dict[str, Any]:
        """How many tests passed, by the CTRF report that the usual test.sh has pytest write."""
        try:
            summary = json.loads(self._read("ctrf.json"))["results"]["summary"]
            return {"tests_passed": int(summary["passed"]), "tests_total": int(summary["tests"])}
        except (SandboxFileError, ValueError, LookupError, TypeError):
            return {"report_missing": True} if b"ctrf.json" in self.script.read_bytes() else {}

    def _read(self, name: str) -> str:
        return decode_text(self.root.read(f"{LOGS}/{name}", max_bytes=_MAX_REPORT_BYTES), name)


def _is_finite(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) <= sys.float_info.max


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"reward.txt holds {text!r:.40}, not a finite number")
    return number
