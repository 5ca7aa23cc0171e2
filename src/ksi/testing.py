"""Helps to test plugins without a model or a key.

Call a `check_*` function from a test. It raises `ContractError`, which says what is wrong.
"""

import copy
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

from ksi.api import run
from ksi.config.settings import GenerationConfig
from ksi.errors import Cancelled, KsiError, SandboxError, SandboxFileError
from ksi.eval.registry import resolve_evaluator
from ksi.memory.records import VisibleAttempt
from ksi.models import RuntimeResult, TaskSpec, TaskTrace
from ksi.orchestrator.options import config_with
from ksi.orchestrator.strategy import (
    GenerationContext,
    ImprovementStrategy,
    RawAttemptsStrategy,
    make_strategy,
)
from ksi.protocols import Evaluator, LLMCaller, RuntimeExecutor
from ksi.sandbox.base import CommandResult, Sandbox, SandboxFactory, SandboxSpec
from ksi.tasks.environment import TaskEnvironment
from ksi.tasks.loaders import load_tasks_for_source
from ksi.tasks.registry import environment_of, source_of
from ksi.text import digest, estimate_tokens
from ksi.tokens import LLMResponse, TokenUsage
from ksi.workspace.temporary import temporary_workspace

__all__ = [
    "ContractError",
    "Prompt",
    "ScriptedModel",
    "Submission",
    "check_evaluator",
    "check_runtime",
    "check_sandbox",
    "check_strategy",
    "check_task_source",
    "citing_reply",
]

# The number and the text of each excerpt of an attempt.
_EXCERPT = re.compile(r"^\[(\d+)\] \((?!task\)|post\)).*?\)\s(.*(?:\n[^\[<\n].*)*)", re.MULTILINE)
_POST = re.compile(r"^\[(\d+)\] \(post\)", re.MULTILINE)

HIDDEN_OUTPUT = "the output of a hidden test"
_LESSON = "Braces {0}, $HOME and 'quotes' are text."
_TASKS = [TaskSpec(word, prompt=f"Spell {word} backwards.") for word in ("elm", "oak", "ash")]
_HOLDOUT = "ash"
_HIDDEN = (HIDDEN_OUTPUT, f"my answer about {_HOLDOUT}")
_PATIENCE_SEC = 60
_HOST_VARIABLE = "KSI_HOST_ONLY"
_COMMANDS = {
    "printf 'é %%s'; echo oops >&2; exit 3": CommandResult(3, "é %s", "oops\n"),
    "echo kept >note; export LEFT=over; cd /": CommandResult(0, "", ""),
    "echo $LEFT; cat note": CommandResult(0, "\nkept\n", ""),
    "cat; read line": CommandResult(1, "", ""),
    r"printf 'a\377b'": CommandResult(0, "a\ufffdb", ""),
    f"echo ${_HOST_VARIABLE}": CommandResult(0, "\n", ""),
    "sleep 300 & echo up": CommandResult(0, "up\n", ""),
}


@dataclass(frozen=True)
class Prompt:
    """One call. `schema` names the reply that a knowledge call wants, and is empty for an agent."""

    system: str
    user: str
    schema: str = ""

    @property
    def text(self) -> str:
        return f"{self.system}\n{self.user}"


Script = Callable[[Prompt], str | dict[str, Any] | LLMResponse | None]


class ScriptedModel:
    """An `LLMCaller` that follows a script, and records its `prompts`.

    The script returns text, a dict to send as JSON, or a whole response. If it returns None,
    `citing_reply` answers.
    """

    supports_json_schema = True

    def __init__(
        self, script: Script = lambda prompt: None, *, context_tokens: int = 128_000
    ) -> None:
        self.script = script
        self.context_tokens = context_tokens
        self.prompts: list[Prompt] = []

    def call(
        self, system: str, user: str, *, json_schema: dict[str, Any] | None = None, **kwargs: Any
    ) -> LLMResponse:
        prompt = Prompt(system, user, json_schema["name"] if json_schema else "")
        self.prompts.append(prompt)
        reply = self.script(prompt)
        if isinstance(reply, LLMResponse):
            return reply
        reply = citing_reply(prompt) if reply is None else reply
        text = reply if isinstance(reply, str) else json.dumps(reply)
        return LLMResponse(text, TokenUsage(estimate_tokens(prompt.text), estimate_tokens(text)))


def citing_reply(prompt: Prompt) -> str | dict[str, Any]:
    """A valid reply to any built-in call. It cites excerpts, and a lesson repeats their start."""
    excerpts = _EXCERPT.findall(prompt.user)
    numbers = [int(number) for number, _ in excerpts]
    starts = [" ".join(text[:100].split()) for _, text in excerpts]
    claim = f"See the evidence ({digest(prompt.user)[:8]})."
    last_post = max(map(int, _POST.findall(prompt.user)), default=0)
    post = {"evidence": numbers[:4], "confidence": "medium"}
    cross_task_post = post | {"subject": "the excerpts", "claim": claim, "helps_when": "always"}
    addition = {"op": "add", "text": " ".join([claim, *starts[:4]]), "evidence": numbers}
    replies: dict[str, str | dict[str, Any]] = {
        "TaskPost": post | {"assumption": claim, "next_change": "none", "prediction": "the same"},
        "CrossTaskPost": cross_task_post,
        "CrossTaskAnswer": cross_task_post | {"reply_to": last_post, "stance": "agree"},
        "Distillation": {"operations": [addition] if numbers else []},
        "Duplicates": {"groups": []},
    }
    if not prompt.schema and "<lesson>" in prompt.user:
        return f"<lesson>{claim}</lesson>"
    return replies.get(prompt.schema, "Done.")


class ContractError(KsiError, AssertionError):
    """A plugin failed a contract check."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ContractError(problem)


def require_absent(hidden: Iterable[str], shown: Iterable[str], where: str) -> None:
    text = "\n".join(shown)
    for secret in [hidden] if isinstance(hidden, str) else hidden:
        require(secret not in text, f"{secret!r:.80} must stay hidden, but appears in {where}")


class FailingEvaluator:
    """Fails every attempt, so that the loop goes on."""

    def evaluate(self, *, task: TaskSpec, model_output: str, **kwargs: Any) -> dict[str, Any]:
        return {
            "native_score": 0.0,
            "feedback": f"That is no answer to: {task.prompt}",
            "test_stdout_tail": HIDDEN_OUTPUT,
        }


def check_task_source(
    name: str,
    tasks_path: str | Path | None = None,
    *,
    hidden: Callable[[TaskSpec], Iterable[str]] = lambda task: (),
    **options: Any,
) -> list[TaskSpec]:
    """Check a registered source on sample tasks, and return them.

    It must load the same tasks twice, have hooks that work, and leave a fault unscored.
    `hidden(task)` gives texts, such as the answer, that the task's agent must not be shown.
    `options` are flags of the run, by name.
    """
    config = config_with({**options, "task_source": name, "tasks_path": tasks_path})
    tasks = load_tasks_for_source(**config.flags())
    again = load_tasks_for_source(**config.flags())
    require(tasks == again, "a second load gave other tasks, so a run could not be resumed")
    source = source_of(tasks[0])
    evaluator = source.default_evaluator
    require(resolve_evaluator(evaluator), f"the default evaluator {evaluator!r} is not registered")
    hint = source.distill_domain_hint
    require(isinstance(hint() if callable(hint) else hint, str | None), "the hint must be text")
    for task in tasks:
        require_absent(hidden(task), _shown(task, config), f"what the agent of {task.id!r} sees")
        if source.score_from_eval:
            score = source.score_from_eval({}, task=task)
            require(score is None, f"a result with no verdict must be unscored, not {score!r}")
    return tasks


def _shown(task: TaskSpec, config: GenerationConfig) -> list[str]:
    source = source_of(task)
    environment = environment_of(task, config)
    require(isinstance(environment.sandbox_spec(), SandboxSpec), "expected a SandboxSpec")
    statement = source.task_markdown_builder(task) if source.task_markdown_builder else task.prompt
    prompts = [statement]
    if build := source.execution_prompt_builder:
        prompts = [build(task, has_memory=False, generation=1)]
        prompts += [build(task, has_memory=True, generation=2)]
    require(all(map(str.strip, prompts)), f"the agent of {task.id!r} gets an empty prompt")
    return [statement, *prompts, environment.keywords(), *_files(environment)]


def _files(environment: TaskEnvironment) -> Iterator[str]:
    """The names and contents of the starting files."""
    contents = dict(environment.starting_files())
    for name in contents:
        path = PurePosixPath(name)
        require(not path.is_absolute() and ".." not in path.parts, f"{name!r} is outside repo/")
    if folder := environment.starting_folder():
        require(folder.is_dir(), f"the starting folder {folder} does not exist")
        for file in folder.rglob("*"):
            relative = file.relative_to(folder)
            if file.is_file() and ".git" not in relative.parts:
                contents.setdefault(str(relative), file.read_bytes())
    for name, content in contents.items():
        yield name
        yield content if isinstance(content, str) else content.decode(errors="replace")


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


def check_runtime(
    runtime: RuntimeExecutor | str,
    *,
    told: Callable[[list[TaskTrace]], str] | None = None,
    llm: LLMCaller | None = None,
    **options: Any,
) -> None:
    """Have a runtime attempt two tasks side by side, for two generations.

    Every result must be well-formed, and the tasks must stay as they were. `told(traces)` returns
    all that the agents were told, which must include each task and the lesson of generation 1.
    `options` are flags of the run, by name.
    """
    tasks = [TaskSpec(word, prompt=f"Write the word {word} in a file.") for word in ("elm", "oak")]
    originals = copy.deepcopy(tasks)
    traces = run(
        GenerationConfig.from_flags({"max_task_retries": 0, **options, "generations": 2}),
        tasks,
        runtime=runtime,
        evaluator=FailingEvaluator(),
        llm=llm or ScriptedModel(),
        strategy=_OneLesson(),
    )
    for trace in traces:
        require(trace.error is None, f"in generation {trace.generation}, {trace.error}")
    require(tasks == originals, "the runtime changed its task, which later attempts share")
    if told:
        text = told(traces)
        require(all(task.prompt in text for task in tasks), "an agent was not told its task")
        require(_LESSON in text, "no agent was told the lesson in agent_seed_package['memory_md']")


class _OneLesson(RawAttemptsStrategy):
    def distill(self, ctx: GenerationContext) -> None:
        ctx.knowledge.add_lesson(_LESSON)


def check_strategy(
    strategy: Callable[[], ImprovementStrategy] | str,
    *,
    script: Script = lambda prompt: None,
    **options: Any,
) -> None:
    """Run a strategy, given by name or as a factory, for four generations, and then again.

    The second run is interrupted after the distillation of generation 2, and resumed. It must
    seed the same memory and make no more model calls. `script` answers the strategy's own calls,
    as for `ScriptedModel`. `options` are flags of the run, by name.
    """

    def build() -> ImprovementStrategy:
        return make_strategy(strategy) if isinstance(strategy, str) else strategy()

    with TemporaryDirectory() as folder:
        straight = _Trial(Path(folder, "straight"), script, options)
        straight.run(build())
        resumed = _Trial(Path(folder, "resumed"), script, options)
        with suppress(Cancelled):
            resumed.run(_interrupting(build()))
        resumed.run(build(), resume=True)
    read = [prompt.text for prompt in straight.model.prompts]
    read += [package for _, _, package in straight.seeds]
    require_absent(_HIDDEN, read, "a prompt or a seed package")
    require(
        resumed.seeds == straight.seeds,
        "a resumed run seeds other memory: keep state in ctx.knowledge or ctx.step, not on self",
    )
    require(
        len(resumed.model.prompts) == len(straight.model.prompts),
        "a resumed run pays for model calls again: make them inside ctx.step",
    )


class _Trial:
    """One experiment, and its runtime."""

    def __init__(self, store: Path, script: Script, options: dict[str, Any]) -> None:
        self.model = ScriptedModel(script)
        # A strategy may attempt one task with several memories at once, in any order.
        self.seeds: set[tuple[int, str, str]] = set()
        own = {"generations": 4, "holdout_task_ids": [_HOLDOUT], "knowledge_db_path": store}
        self._flags = options | own

    def run(self, strategy: ImprovementStrategy, *, resume: bool = False) -> None:
        config = GenerationConfig.from_flags(self._flags | {"resume": resume})
        evaluator = FailingEvaluator()
        run(config, _TASKS, runtime=self, evaluator=evaluator, llm=self.model, strategy=strategy)

    def run_task(self, *, generation: int, task: TaskSpec, **kwargs: Any) -> str:
        package = json.dumps(kwargs["agent_seed_package"], sort_keys=True)
        self.seeds.add((generation, task.id, package))
        return f"my answer about {task.id} in generation {generation}"


def _interrupting(strategy: ImprovementStrategy) -> ImprovementStrategy:
    distill = strategy.distill

    def distill_and_stop(ctx: GenerationContext) -> None:
        distill(ctx)
        if ctx.generation == 2:
            raise Cancelled("interrupted by the check")

    # No proxy, since an experiment resumes only with a strategy of the same class.
    vars(strategy)["distill"] = distill_and_stop
    return strategy


def check_sandbox(factory: SandboxFactory, spec: SandboxSpec | None = None) -> None:
    """Start a sandbox, and check its commands, its limits, its files and its end.

    This does not show that it isolates, beyond keeping the host's environment out.
    """
    factory.check(spec or SandboxSpec())
    with mock.patch.dict(os.environ, {_HOST_VARIABLE: "leaked"}), temporary_workspace() as folder:
        with factory(folder, spec) as sandbox:
            _check_commands(sandbox)
            _check_files(sandbox)
        sandbox.close()
        _require_raises(SandboxError, "running after close", lambda: _run(sandbox, "true"))


def _check_commands(sandbox: Sandbox) -> None:
    for command, expected in _COMMANDS.items():
        result = _run(sandbox, command)
        require(result == expected, f"{command!r} gave {result}; expected {expected}")
    late = sandbox.run("sleep 300", timeout_sec=0.2)
    require(late.timed_out and late.exit_code == 124, f"a timeout gave {late}")
    flood = "printf head; head -c 1000000 /dev/zero; printf tail"
    text = sandbox.run(flood, timeout_sec=_PATIENCE_SEC, max_output_bytes=100).stdout
    bounded = len(text) < 1000 and text.startswith("head") and text.endswith("tail")
    require(bounded, "long output must be cut to its head and tail")


def _check_files(sandbox: Sandbox) -> None:
    data, name = bytes(range(256)), "it's $(a) file"
    sandbox.write(f"new/{name}", data)
    require(sandbox.read(f"new/{name}", max_bytes=256) == data, "a file came back changed")
    _require_raises(SandboxFileError, "a missing file", lambda: sandbox.read("gone", max_bytes=1))
    _require_raises(SandboxFileError, "too large a file", lambda: sandbox.read("note", max_bytes=1))
    _run(sandbox, "ln -s /etc new/escape")
    with TemporaryDirectory() as temporary:
        copy = Path(temporary, "copy")
        sandbox.copy_out("new", copy)
        require([each.name for each in copy.iterdir()] == [name], "copy_out must take files only")
        sandbox.copy_in(copy, "back")
    require(sandbox.read(f"back/{name}", max_bytes=256) == data, "a copied file came back changed")


def _run(sandbox: Sandbox, command: str) -> CommandResult:
    return sandbox.run(command, timeout_sec=_PATIENCE_SEC)


def _require_raises(kind: type[KsiError], what: str, action: Callable[[], object]) -> None:
    try:
        action()
    except kind:
        return
    raise ContractError(f"{what} must raise {kind.__name__}")
