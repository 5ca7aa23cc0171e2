"""The contracts of the seams. Methods are called with keywords, from worker threads."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from ksi.models import AgentState, Assignment, Insight, RuntimeResult, TaskSpec, TaskTrace
from ksi.tokens import Charge, LLMResponse, TokenUsage


class Meter(Protocol):
    """Stands around each model call."""

    def check(self) -> None:
        """Raise `RunStopped` if no new call may start."""

    def charge(self, charge: Charge) -> None:
        """Put a billed call on the ledger, before its reply is parsed."""

    def wait(self, seconds: float) -> None:
        """Sleep, but raise `RunStopped` as soon as the run stops."""

    def extend_deadline(self, seconds: float) -> None:
        """Give back time that the agent could not use, such as a provider's outage."""


class AttemptControl(Meter, Protocol):
    """A runtime's line to the engine during one attempt, passed as `control=`."""

    def seconds_left(self) -> float | None:
        """The time until the attempt's deadline, or None if it has none."""

    def mark_waiting(self) -> None:
        """Say that the attempt waits for a worker. Near the cap, running attempts then go first."""

    def search(self, query: str) -> str:
        """Search the lessons and earlier attempts that this attempt may see."""

    def journal(self) -> list[Any]:
        """The steps that this attempt recorded before it was interrupted."""

    def record(self, step: int, entry: Any) -> None:
        """Store a step as JSON, counted from 0, and forget any later ones."""


@runtime_checkable
class RuntimeExecutor(Protocol):
    """Attempts one task.

    Further keywords: `workspace` (a folder holding `TASK.md`, `MEMORY.md` and `repo/`), `prompt`,
    `environment`, `sandbox_factory`, `seed` and `control`.
    """

    def run_task(
        self,
        *,
        generation: int,
        agent_id: str,
        task: TaskSpec,
        agent_seed_package: dict[str, Any],
        experiment_name: str,
        **kwargs: Any,
    ) -> str | RuntimeResult: ...


@runtime_checkable
class Closes(Protocol):
    """An optional hook of a runtime, called when the run ends."""

    def close(self) -> None: ...


@runtime_checkable
class Evaluator(Protocol):
    """Grades one attempt.

    Further keywords: `tool_trace`, `sandbox_factory`, `environment` and `runtime_meta`, whose
    `host_workspace_repo_dir` is a fresh copy of the agent's finished `repo/`.
    """

    def evaluate(self, *, task: TaskSpec, model_output: str, **kwargs: Any) -> dict[str, Any]: ...


@runtime_checkable
class GradesByCommand(Protocol):
    """An optional hook of an evaluator. A run checks the tasks for which it is true."""

    def has_command(self, task: TaskSpec) -> bool: ...


@runtime_checkable
class GradesByModel(Protocol):
    """An optional attribute of an evaluator. Results then call its scores model-labelled."""

    judge_model: str | None
    """None for the run's own model."""


@runtime_checkable
class LLMCaller(Protocol):
    """Answers one prompt. `system` and `user` hold all of it, so keywords may be ignored.

    `json_schema` is `{"name", "schema"}`, and is passed only to a caller whose
    `supports_json_schema` attribute is true.
    """

    def call(
        self, system: str, user: str, *, json_schema: dict[str, Any] | None = None, **kwargs: Any
    ) -> LLMResponse: ...


@runtime_checkable
class PersistenceObserver(Protocol):
    """Hears what a run does. Leave out the methods that you do not need."""

    def on_generation_start(self, generation: int, agents: Sequence[AgentState]) -> None: ...

    def on_assignment(
        self, generation: int, assigned: Sequence[Assignment], total_tasks: int
    ) -> None: ...

    def on_task_status(self, generation: int, agent_id: str, task_id: str, status: str) -> None:
        """`status` is `started`, `retrying`, `completed` or `failed`."""

    def on_task_trace(self, trace: TaskTrace, /) -> None: ...

    def on_forum_message(
        self,
        generation: int,
        round_num: int,
        agent_id: str,
        message_type: str,
        content_json: dict[str, Any],
        token_usage: dict[str, int],
    ) -> None: ...

    def on_native_memory(self, generation: int, agent_id: str, content: str) -> None:
        """`content` is the attempt's transcript."""

    def on_insight(self, generation: int, agent_id: str, insight: Insight) -> None: ...

    def on_generation_end(self, generation: int, agents: Sequence[AgentState]) -> None: ...

    def on_run_end(self, token_summary: TokenUsage) -> None: ...


class MetricsObserver(Protocol):
    """An observer may also have this method, which suits an experiment tracker."""

    def on_metrics(self, generation: int, metrics: dict[str, float]) -> None:
        """Scores, tokens and dollars at the end of a generation, such as `holdout/score`."""
