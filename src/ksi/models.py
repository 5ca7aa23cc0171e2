"""The records that pass between KSI and its plugins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

from ksi.config.settings import GenerationConfig as GenerationConfig
from ksi.tokens import TokenUsage

TAMPERED_KEY = "tampered_files"
"""The key of an evaluator's result that flags the attempt, and lists the files."""
RETRY_KEY = "retry"
"""True in a result without a score if the machine failed, so that grading is tried again."""
RETRIES_KEY = "retry_attempts"
"""The key of `runtime_meta` that counts the tries that a fault of the machine ended."""
METRICS_KEY = "metrics"
"""The key of an evaluator's result that holds named numbers beside the score."""
EXAMPLE_KEY = "example_digest"
"""In a task's metadata: tells apart an application's examples that have the same input."""
AS_WRITTEN_KEY = "raw_cells"
"""In a task's metadata: a digest of its question and answer, before its source reworded them."""
SHARED_CHARS = "memory_shared_chars"
"""A seed package's key for the length of the start of `memory_md` that every task is given."""
MEMORY_LAST = "memory_after_task"
"""A seed package's key that is true if `memory_md` is meant to follow the task."""

NO_SINGLE_ANSWER = "no_single_answer"
"""The `status` of a reply that failed because no single answer could be found in it."""
CONVERSATION_KEY = "prompt_as_conversation"
"""In a task's metadata: its prompt as `system` and `turns` that alternate from the user's."""
COLUMNS_KEY = "columns"
"""The key of a task's metadata that holds the other fields of its row, for `--by`."""
PROMPTS_KEY = "opening_prompts"
"""The key of `runtime_meta` that lists what the model was told before its first reply."""


@dataclass
class TaskSpec:
    """One task. Agents see `prompt` and the starting files, never `id` or `metadata`.

    KSI reads these metadata keys: `task_source`, `repo_path` (a folder of starting files),
    `answer_only` (no tools and no sandbox), `eval_command` and `eval_timeout_sec`.
    """

    id: str
    repo: str = ""
    prompt: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass
class TaskTrace:
    """One graded attempt. A `native_score` of None means unscored, which is not a failure."""

    generation: int
    agent_id: str
    task_id: str
    model_output: str | None = None
    eval_result: dict[str, Any] = field(default_factory=dict)
    native_score: float | None = None
    tool_trace: list[dict[str, Any]] = field(default_factory=list)
    runtime_meta: dict[str, Any] = field(default_factory=dict)
    token_usage: TokenUsage = field(default_factory=TokenUsage)
    error: str | None = None
    repo: str = ""


@dataclass
class RuntimeResult:
    """What a runtime or an application returns. `tool_trace` and `runtime_meta` must be JSON.

    `messages` is a conversation in OpenAI's or Anthropic's format, and becomes steps of
    `tool_trace`. An application with several prompts gives a dict of them, by the name of the step.
    `usage` is a response, its `usage`, or a list of these, and becomes spend.
    With an `error`, the attempt is stored with its steps, and gets no verdict.
    """

    output: str
    tool_trace: list[dict[str, Any]] = field(default_factory=list)
    runtime_meta: dict[str, Any] = field(default_factory=dict)
    token_usage: TokenUsage = field(default_factory=TokenUsage)
    messages: Sequence[Any] | Mapping[str, Any] = ()
    usage: Any = None
    error: str | None = None


@dataclass
class AgentState:
    """The agent that attempts one task in one generation."""

    id: str
    generation: int = 0
    alive: bool = True
    workstream: str = ""
    workstream_description: str = ""
    seed_package: dict[str, Any] = field(default_factory=dict)
    tasks_completed: int = 0
    token_usage: int = 0


@dataclass
class Assignment:
    """Which agent attempts which task."""

    generation: int
    agent_id: str
    task_id: str


@dataclass
class Insight:
    """A new or changed lesson, as observers receive it."""

    id: str
    text: str
    author_agent_id: str
    generation: int
    workstream: str
    source_task_id: str | None = None
    confidence: str = "medium"
    evidence_refs: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Picture:
    """A grid for the report. Each cell is an index into `palette`, whose colours are `#rrggbb`."""

    caption: str
    cells: list[list[int]]
    palette: tuple[str, ...]


class EvalResult(TypedDict, total=False):
    """The usual keys of an evaluator's result. Later agents may read `feedback`."""

    status: str
    instance_id: str
    task_type: str
    resolved: bool
    native_score: float | None
    error: str
    feedback: str
    metrics: dict[str, float]


class ArcEvalResult(EvalResult, total=False):
    """The result of grading an ARC task, which has one or more test inputs."""

    correct_count: int
    total_count: int
