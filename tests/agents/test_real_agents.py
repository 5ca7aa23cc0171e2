"""Claude Code, Codex and mini-swe-agent themselves, in a sandbox, against a mock on loopback."""

from dataclasses import dataclass

import pytest
from support.agent_server import AgentServer
from support.model_server import Call, Say
from support.sandboxes import flags_for, needs_bubblewrap, needs_containers
from support.served_loop import results, with_citing_forums, write_tasks

from ksi.cli import main
from ksi.runtime.agents.claude_code import ClaudeCode
from ksi.runtime.agents.codex import Codex
from ksi.runtime.agents.mini_swe_agent import MiniSweAgent

pytestmark = [pytest.mark.slow, needs_bubblewrap]

FACT = "The service listens on port 48151"
HOUSE_RULE = "Indent with three spaces."


@dataclass(frozen=True)
class Agent:
    recipe: type
    provider: str
    tool: str
    argument: str = "command"

    def runs(self, command):
        return Call(self.tool, {self.argument: command})

    def finishes(self, words):
        if self.recipe is MiniSweAgent:
            return Say(words, (self.runs("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"),))
        return words


AGENTS = {
    "claude_code": Agent(ClaudeCode, "anthropic", "Bash"),
    "codex": Agent(Codex, "openai", "exec_command", "cmd"),
    "mini_swe_agent": Agent(MiniSweAgent, "openai-compatible", "bash"),
}


def task(name, **more):
    grader = {"command": 'test "$(cat port.txt)" = 48151'}
    return {
        "task_id": name,
        "prompt": f"Write the service's port in port.txt ({name}).",
        "eval": grader,
        **more,
    }


def run(name, script, tasks, flags, monkeypatch, exit_code=0, provider=None):
    with AgentServer(with_citing_forums(script)) as server:
        for variable, value in server.environment(provider or AGENTS[name].provider).items():
            monkeypatch.setenv(variable, value)
        flags = [*write_tasks(tasks), f"--runtime={name}", "--output-json=results.json", *flags]
        assert main(["--generations=1", *flags]) == exit_code
    assert server.rejected == []
    return server


@pytest.mark.parametrize("name", AGENTS)
def test_a_fact_that_one_attempt_found_reaches_a_holdouts_first_request(name, monkeypatch):
    agent = AGENTS[name]

    def script(asked):
        commands = [] if "(training)" not in asked.text else ["ls", "cat notes"]
        commands += ["echo 48151 > port.txt"] if FACT in asked.text else []
        if asked.step < len(commands):
            return agent.runs(commands[asked.step])
        return agent.finishes(FACT if commands else "I do not know the port.")

    own_files = {"CLAUDE.md": HOUSE_RULE, "AGENTS.md": HOUSE_RULE}
    tasks = [task("training", files={"notes": FACT}), task("unseen", files=own_files)]
    server = run(
        name,
        script,
        tasks,
        ["--holdout-task-ids=unseen", "--generations=2", "--no-drop-solved"],
        monkeypatch,
    )

    traces = results()["traces"]
    training, holdout = next(t for t in traces if t["task_id"] == "training"), traces[-1]
    assert (training["native_score"], training["model_output"]) == (1.0, FACT)
    listed, read = (step["tool_output"] for step in training["tool_trace"][:2])
    assert "notes" in listed and FACT in read
    assert "system-reminder" not in read and "Wall time" not in read
    assert training["runtime_meta"]["agent_version"] == agent.recipe.package.version
    assert "dropped_fields" not in training["runtime_meta"]
    assert (holdout["native_score"], holdout["runtime_meta"]["lessons_arrived"]) == (1.0, True)
    first = [it for it in server.requests if "(unseen)" in it.text and it.tools and not it.step][-1]
    assert FACT in first.text
    assert (HOUSE_RULE in first.text) == bool(agent.recipe.instruction_file)
    assert results()["token_usage_total"] == server.total_billed.total


@needs_containers
@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_in_a_container_stops_at_the_cap_and_resumes_without_paying_twice(
    name, monkeypatch
):
    agent = AGENTS[name]
    replies = [agent.runs("echo 48151 > port.txt"), agent.finishes("Done.")]
    flags = [*flags_for("podman"), "--no-memory", "--experiment-name=e"]
    script, tasks = (lambda asked: replies[asked.step]), [task("training")]

    first = run(name, script, tasks, [*flags, "--max-tokens=1"], monkeypatch, exit_code=3)
    second = run(name, script, tasks, [*flags, "--max-tokens=9999999", "--resume"], monkeypatch)

    assert [asked.step for asked in (*first.requests, *second.requests)] == [0, 1]
    assert results()["traces"][0]["native_score"] == 1.0


def test_mini_swe_agent_also_speaks_anthropics_protocol(monkeypatch):
    agent = AGENTS["mini_swe_agent"]
    replies = [agent.runs("echo 48151 > port.txt"), agent.finishes("Done.")]
    script, tasks = (lambda asked: replies[asked.step]), [task("training")]
    run("mini_swe_agent", script, tasks, ["--no-memory"], monkeypatch, provider="anthropic")
    assert [(t["native_score"], t["model_output"]) for t in results()["traces"]] == [(1.0, "Done.")]
