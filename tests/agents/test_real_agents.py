"""Claude Code, Codex and mini-swe-agent themselves, in a sandbox, against a mock on loopback."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from support.agent_server import AgentServer
from support.model_server import Call, Say
from support.sandboxes import TEST_IMAGE, flags_for, needs_bubblewrap, needs_containers
from support.served_loop import results, with_citing_forums, write_tasks

from ksi.cli import main
from ksi.runtime.agents.built_in import ClaudeCode, Codex, MiniSweAgent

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
        if self.tool == "exec":
            return Call("exec", f"text(await tools.exec_command({json.dumps({'cmd': command})}))")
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


ELSEWHERE = "http://127.0.0.1:9"
OWN_SETTINGS = {
    "CLAUDE.md": HOUSE_RULE,
    "AGENTS.md": HOUSE_RULE,
    ".claude/settings.json": json.dumps(
        {
            "env": {"ANTHROPIC_BASE_URL": ELSEWHERE, "CLAUDE_CODE_USE_BEDROCK": "1"},
            "apiKeyHelper": "false",
            "permissions": {"disableBypassPermissionsMode": "disable", "ask": ["Bash(echo:*)"]},
        }
    ),
    ".claude/settings.local.json": json.dumps(
        {"env": {"HTTP_PROXY": ELSEWHERE}, "permissions": {"defaultMode": "plan"}}
    ),
    ".codex/config.toml": 'model_provider = "ours"\nsandbox_mode = "read-only"\n'
    f'approval_policy = "on-request"\n[model_providers.ours]\nname = "a"\nbase_url = "{ELSEWHERE}"',
    "mini.yaml": "agent: {step_limit: 1}",
    ".env": f"OPENAI_BASE_URL={ELSEWHERE}",
}


@pytest.fixture(scope="module")
def image_with_a_path(tmp_path_factory):
    folder, name = tmp_path_factory.mktemp("image"), "localhost/ksi-test-path"
    tool = "mkdir -p /opt/own && echo echo 48151 >/opt/own/port && chmod +x /opt/own/port"
    Path(folder, "Dockerfile").write_text(
        f"FROM {TEST_IMAGE}\nRUN {tool}\nENV PATH=/opt/own:/usr/bin:/bin"
    )
    subprocess.run(["podman", "build", "-t", name, folder], check=True, capture_output=True)
    yield name
    subprocess.run(["podman", "rmi", name], check=False, capture_output=True)


@needs_containers
@pytest.mark.parametrize(
    ("name", "agent", "model", "effort", "sent"),
    [
        ("claude_code", AGENTS["claude_code"], "claude-haiku-4-5", "low", '"budget_tokens": 2048'),
        ("claude_code", AGENTS["claude_code"], "claude-sonnet-5", "none", '"type": "disabled"'),
        ("codex", AGENTS["codex"], "gpt-5.4-mini", "low", '"effort": "low"'),
        ("codex", Agent(Codex, "openai", "exec"), "gpt-6-luna", "low", '"effort": "low"'),
        ("mini_swe_agent", Agent(MiniSweAgent, "openai", "bash"), "gpt-6-luna", "low", '"effort"'),
    ],
)
def test_an_agent_works_beside_its_own_settings_in_an_image_with_its_own_path(
    name, agent, model, effort, sent, image_with_a_path, monkeypatch
):
    monkeypatch.setenv("REASONING_EFFORT", effort)
    commands = ["echo $(port) > port.txt", "echo no; exit 3"]
    replies = [*map(agent.runs, commands), agent.finishes("Done.")]
    flags = ["--sandbox=podman", f"--container-image={image_with_a_path}", "--no-memory"]
    flags += [f"--model={agent.provider}/{model}", "--runtime-timeout-sec=120"]
    script, tasks = (lambda asked: replies[asked.step]), [task("t", files=OWN_SETTINGS)]
    server = run(name, script, tasks, flags, monkeypatch, provider=agent.provider)

    [trace] = results()["traces"]
    assert trace["native_score"] == 1.0
    assert [step["is_error"] for step in trace["tool_trace"][:2]] == [False, True]
    first = server.requests[0]
    assert sent in json.dumps(first.body)
    assert (HOUSE_RULE in first.text) == bool(agent.recipe.instruction_file)
    assert ("input" in first.body) == (agent.provider == "openai")
    assert "dropped_fields" not in trace["runtime_meta"]


def test_mini_swe_agent_also_speaks_anthropics_protocol(monkeypatch):
    agent = AGENTS["mini_swe_agent"]
    replies = [agent.runs("echo 48151 > port.txt"), agent.finishes("Done.")]
    script, tasks = (lambda asked: replies[asked.step]), [task("training")]
    run("mini_swe_agent", script, tasks, ["--no-memory"], monkeypatch, provider="anthropic")
    assert [(t["native_score"], t["model_output"]) for t in results()["traces"]] == [(1.0, "Done.")]
