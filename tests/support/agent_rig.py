"""Runs the built-in agent in a real sandbox, with a model that follows a script."""

import json
import tempfile
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from ksi.attempts.jobs import AttemptJob, Unsupervised
from ksi.attempts.session import work_on
from ksi.config.settings import GenerationConfig
from ksi.llm.chat import ChatModel, Reply, ToolCall
from ksi.models import TaskSpec
from ksi.runtime.agent_runtime import AgentRuntime
from ksi.sandbox.backends import sandbox_factory
from ksi.tasks.environment import TaskEnvironment
from ksi.tokens import TokenUsage

TASK = TaskSpec("secret-id", prompt="Do the thing.")
_call_numbers = count()


def call(name, raw=None, **arguments):
    return ToolCall(f"id{next(_call_numbers)}", name, json.dumps(arguments) if raw is None else raw)


def calls(*tool_calls, **fields):
    return Reply(tool_calls=tool_calls, **fields)


def bash(command):
    return calls(call("bash", command=command))


class Script(ChatModel):
    """Each entry is a text, a `Reply`, or an exception to raise."""

    name = "test/script"

    def __init__(self, *script, context_tokens=100_000, supports_tools=True):
        self.script = list(script)
        self.context_tokens = context_tokens
        self.supports_tools = supports_tools
        self.requests = []

    def chat(self, request, meter):
        meter.check()
        self.requests.append(request)
        for asked, answered in zip(request.turns[1::2], request.turns[2::2], strict=True):
            assert [it.id for it in asked.tool_calls] == [it.call_id for it in answered.results]
        entry = self.script.pop(0)
        if isinstance(entry, Exception):
            raise entry
        return replace(Reply(entry) if isinstance(entry, str) else entry, usage=TokenUsage(10, 1))

    def sibling(self, name):
        return self


@dataclass
class Control(Unsupervised):
    left: float | None = None
    entries: list = field(default_factory=list)

    def seconds_left(self):
        return self.left

    def search(self, query):
        return f"a lesson on {query}"

    def journal(self):
        return list(self.entries)

    def record(self, step, entry):
        self.entries[step:] = [json.loads(json.dumps(entry))]


def attempt(model, *, control=None, environment=TaskEnvironment, task=TASK, seed=None, **settings):
    config = GenerationConfig(sandbox="local", **settings)
    return run_agent(
        model, environment(task, config.to_args()), sandbox_factory(config), control, seed
    )


def run_agent(model, environment, factory, control=None, seed=None):
    """Call the runtime as the engine does, in a new workspace under the current folder."""
    workspace, task = Path(tempfile.mkdtemp(dir=Path.cwd())), environment.task
    (workspace / "repo").mkdir()
    job = AttemptJob("test", 1, "agent", task, task.prompt, {}, seed or {}, 0)
    runtime = AgentRuntime(environment.args, {}, model=model)
    return work_on(job, runtime, environment, workspace, factory, control or Control()).result


def outputs(result):
    return [entry["tool_output"] for entry in result.tool_trace if entry["type"] == "tool_call"]
