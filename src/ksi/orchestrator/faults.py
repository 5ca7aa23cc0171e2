"""Stops a run whose attempts keep ending in faults, before its generations are used up."""

import threading
from typing import NamedTuple, NoReturn

from ksi.errors import RunStopped
from ksi.eval.score import ABOVE_THE_SCALE
from ksi.memory.attempts import Grade, Score, Use
from ksi.memory.store import Experiment
from ksi.models import RETRY_KEY
from ksi.text.redaction import scrub

_IN_A_ROW = 5
_IN_WHOLE_GENERATIONS = 3
_REMEDIES = {
    "toomanyrequests": "Log in to the registry (`docker login` or `podman login`), or wait.",
    "Too many open files": "Raise `ulimit -n`, or lower --max-concurrent-tasks.",
    "main thread": "Plugins are called from worker threads, where signal handlers cannot be set.",
}


class RepeatedFault(RunStopped):
    """Attempts keep ending without a verdict."""


class _Fault(NamedTuple):
    generation: int
    task_id: str
    attempt_key: str
    error: str

    @property
    def key(self) -> str:
        return f"fault/{self.generation}/{self.task_id}"


class FaultWatch:
    """Stops a run after faults in a row, and withdraws them so that resuming tries them again."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._streak: list[_Fault] = []
        self._lock = threading.Lock()

    def note(self, use: Use, grade: Grade) -> None:
        """Count a stored grade, and stop the run if it is one fault too many in a row."""
        with self._lock:
            if not (grade.error and (not grade.result or grade.result.get(RETRY_KEY))):
                self._streak.clear()
                return
            fault = _Fault(use.generation, use.task_id, use.key, grade.error)
            if self._is_particular_to_its_task(fault):
                return
            self._streak.append(fault)
            if len(self._streak) >= _IN_A_ROW:
                self._stop(use.generation)

    def check_generation(self, generation: int, *, is_last: bool) -> None:
        """Stop a run whose whole generations end in faults, as one with very few tasks can."""
        fresh = self._experiment.attempts.made(generation)
        if (error := self._unscore_worst_grades(fresh)) and not is_last:
            raise RepeatedFault(f"{error}. Run `ksi regrade --solved-threshold N`, and resume")
        faults = sum(it.generation == generation for it in self._streak)
        if 0 < len(fresh) == faults and len(self._streak) >= _IN_WHOLE_GENERATIONS and not is_last:
            self._stop(generation)

    def _unscore_worst_grades(self, scores: list[Score]) -> str | None:
        """Unscore each 1 if other scores lie above 1 and none below, since it is then no pass."""
        error = next((it.error for it in scores if it.error and ABOVE_THE_SCALE in it.error), None)
        if not error or any(it.score is not None and it.score < 1 for it in scores):
            return None
        attempts = self._experiment.attempts
        for each in (it for it in scores if it.score == 1):
            attempts.regrade(each, Grade(None, attempts.trace(each).eval_result, error), None)
        return error

    def _is_particular_to_its_task(self, fault: _Fault) -> bool:
        """Whether the task fails again after a stop while others get scores.

        It then stops nothing.
        """
        if not self._experiment.steps.has(fault.key):
            return False
        return any(each.score is not None for each in self._experiment.attempts.scores())

    def _stop(self, generation: int) -> NoReturn:
        with self._experiment.database.transaction():
            for fault in (it for it in self._streak if it.generation == generation):
                self._experiment.attempts.withdraw(fault.attempt_key)
                self._experiment.steps.once(fault.key, lambda: True)
        error = self._streak[-1].error
        remedy = next((it for sign, it in _REMEDIES.items() if sign in error), "Mend that.")
        raise RepeatedFault(
            f"{len(self._streak)} attempts in a row got no verdict: {scrub(error)}\n{remedy} "
            "A resumed run tries them again, and grades those that are stored without a new call."
        )
