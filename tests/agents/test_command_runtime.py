"""Whole runs of the runtime `command`, whose agent runs in the sandbox behind the proxy."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from support.model_server import KEY, Call, Fail, ModelServer
from support.plugin_rig import ROOT
from support.sandboxes import each_backend, flags_for, needs_bubblewrap
from support.served_loop import results, write_tasks

import ksi
from ksi.agent.tool import SendBack, Tool
from ksi.cli import main
from ksi.runtime.agents import Recipe
from ksi.tasks.environment import TaskEnvironment

pytestmark = needs_bubblewrap

TASK = {"task_id": "t", "prompt": "Write done.txt.", "eval": {"command": "test -f done.txt"}}
AGENT = ["--runtime", "command", "--runtime-command", "python agent.py"]
ONCE = ["--generations", "1", "--no-memory", "--output-json", "results.json"]


@pytest.fixture(autouse=True)
def agent_file(clean_surroundings):
    shutil.copy(ROOT / "examples/plugin/ksi_example/shell_agent.py", "agent.py")


def running(*commands):
    """A script that runs these commands in turn, and then answers."""
    return lambda asked: (
        Call("bash", {"command": commands[asked.step]}) if asked.step < len(commands) else "Done."
    )


def run(server, *flags, exit_code=0):
    assert main([*write_tasks([TASK]), *server.flags(), *AGENT, *ONCE, *flags]) == exit_code
    return results()["traces"][0] if exit_code != 3 and Path("results.json").exists() else None


@each_backend
def test_an_agent_solves_a_task_and_its_steps_and_calls_are_stored(backend, capsys):
    with ModelServer(running("echo made | tee done.txt")) as server:
        trace = run(server, *flags_for(backend))
    assert (trace["native_score"], trace["model_output"]) == (1.0, "Done.")
    assert [step.get("tool_output") for step in trace["tool_trace"]] == ["made", None]
    assert trace["token_usage"]["total_tokens"] == server.total_billed.total
    assert main(["show", "t"]) == 0
    assert "tee done.txt" in capsys.readouterr().out


def test_a_command_finds_no_key_and_no_way_round_the_proxy(monkeypatch):
    Path("provider.env").write_text(f"OPENAI_COMPATIBLE_API_KEY={KEY}\n")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with ModelServer() as server:
        direct = f"import urllib.request as r; r.urlopen('{server.base_url}/models')"
        server.script = running(
            f"env; cat /proc/*/environ /proc/*/cmdline {Path.cwd()}/provider.env | tr '\\0' ' '; "
            "grep -rhs sk-tes[t] /workspace /tmp /home /etc /ksi-runtime/files /ksi-runtime/proxy",
            f"python -c {shlex.quote(direct)}",
        )
        run(server, "--provider-profile", "provider.env")
    found, connected = server.requests[-1].results
    assert "OPENAI_API_KEY=not-a-key" in found and KEY not in found
    assert "Connection refused" in connected
    assert server.requests[-1].headers["authorization"] == f"Bearer {KEY}"


def test_calls_made_side_by_side_cannot_pass_the_cap():
    flood = 'for n in 1 2 3 4 5 6; do echo "Call $n" | python "$agent" & done; wait; sleep 30'
    Path("flood.sh").write_text(f"agent=$KSI_AGENT_PATH/agent.py\n{flood}")
    Path("agent").mkdir()
    for name in ("flood.sh", "agent.py"):
        Path(name).rename(f"agent/{name}")
    flags = ["--runtime-command", "sh flood.sh", "--agent-path", "agent", "--max-tokens", "1"]
    with ModelServer() as server:
        run(server, *flags, exit_code=3)
    assert len(server.billed) == 1


def test_a_run_that_met_its_cap_resumes_without_paying_twice():
    with ModelServer(running("echo one > half", "mv half done.txt")) as server:
        run(server, "--experiment-name=e", "--max-tokens=1", exit_code=3)
        trace = run(server, "--experiment-name=e", "--max-tokens=100000", "--resume")
    assert [asked.step for asked in server.requests] == [0, 1, 2]
    assert (trace["native_score"], len(trace["tool_trace"])) == (1.0, 3)


@pytest.mark.parametrize(
    ("flags", "stop_reason"),
    [
        (["--max-steps=1"], "max_steps"),
        (["--max-attempt-cost-usd=0.000001", "--price=100,100"], "max_attempt_cost"),
    ],
)
def test_an_agent_is_ended_at_its_limit_and_graded(flags, stop_reason):
    with ModelServer(running("echo made | tee done.txt", "true")) as server:
        trace = run(server, "--runtime-command", "python agent.py; sleep 30", *flags)
    assert (trace["runtime_meta"]["stop_reason"], trace["native_score"]) == (stop_reason, 1.0)
    assert len(server.requests) == 1
    assert trace["tool_trace"][0]["tool_output"] == "made"


def test_an_agent_that_hangs_is_reported_with_its_last_words(capsys):
    with ModelServer() as server:
        hang = "echo Waiting for a login >&2; sleep 30"
        trace = run(server, "--runtime-command", hang, "--runtime-timeout-sec=1.5", exit_code=1)
    assert (trace["native_score"], "before any model call" in trace["error"]) == (None, True)
    assert "Waiting for a login" in capsys.readouterr().err


def test_a_crash_keeps_its_steps_and_gets_no_verdict():
    with ModelServer(running("touch done.txt")) as server:
        crash = "python agent.py; echo Out of memory >&2; exit 9"
        trace = run(server, "--runtime-command", crash, exit_code=1)
    assert (trace["native_score"], len(trace["tool_trace"])) == (None, 2)
    assert "exited with 9" in trace["error"] and "Out of memory" in trace["error"]


@pytest.mark.parametrize(
    ("status", "complaint"), [(401, "refused the key"), (404, "was not found"), (400, "every")]
)
def test_a_refusal_stops_the_run_even_if_the_agent_hides_it(status, complaint, capsys):
    flags = [*write_tasks([TASK]), *AGENT, *ONCE, "--runtime-command=python agent.py; echo Sorry"]
    with ModelServer(lambda asked: Fail(status)) as server:
        assert main([*flags, *server.flags()]) == 1
    said = capsys.readouterr().err
    assert complaint in said and "--resume" in said


@pytest.mark.parametrize(
    ("reply", "command", "answer"),
    [
        ("unused", "python agent.py; echo 42; echo", "42"),
        ("SELECT 1\nFROM t", "python agent.py | sed '1i log line'", "SELECT 1\nFROM t"),
    ],
)
def test_what_it_prints_last_is_its_answer(reply, command, answer):
    with ModelServer(lambda asked: reply) as server:
        assert run(server, "--runtime-command", command)["model_output"] == answer


class Reviewed(TaskEnvironment):
    def prepare(self, sandbox):
        sandbox.write("/tmp/prepared", b"yes")

    def on_submit(self, sandbox, answer, sandbox_factory):
        return None if answer == "Second." else SendBack("A hidden test failed.", hidden=True)

    def capture(self, sandbox):
        return {"prepared": sandbox.read("/tmp/prepared", max_bytes=9).decode()}


class WithTool(TaskEnvironment):
    def tools(self, sandbox):
        return [Tool("submit_grid", "", {}, print)]


def run_in(environment, server, runtime="command", **options):
    ksi.register_task_source(ksi.TaskSourceSpec(name="hooked", environment=environment))
    task = ksi.TaskSpec("t", prompt="Answer.", metadata={"task_source": "hooked"})
    config = ksi.GenerationConfig(options={"runtime_command": "python agent.py"}, **options)
    more = {"strategy": options.pop("improvement_strategy", "raw"), "evaluator": "none"}
    return ksi.run(config, [task], runtime=runtime, llm=server.model(), **more)


def test_the_tasks_hooks_run_and_what_follows_hidden_output_is_tainted():
    with ModelServer(
        lambda asked: "Second." if "hidden test" in asked.text else "First."
    ) as server:
        (trace,) = run_in(Reviewed, server, num_generations=1)
    steps = [(step["text"], "tainted" in step) for step in trace.tool_trace]
    assert steps == [("First.", False), ("A hidden test failed.", True), ("Second.", True)]
    assert trace.runtime_meta["prepared"] == "yes"


def test_a_tasks_own_tool_is_refused_by_name():
    with ModelServer() as server, pytest.raises(ksi.KsiError, match="submit_grid"):
        run_in(WithTool, server)
    assert server.requests == []


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--runtime=claude_code", "--model=openai/gpt-5.4"], "speaks Anthropic Messages, and"),
        (["--runtime=claude_code", "--model=anthropic/claude-haiku-4-5"], "vendor's own apps"),
        (["--executor=ray"], "cannot use --executor ray"),
        (["--runtime-command= "], "needs --runtime-command"),
        (["--agent-path=."], "Put the agent in a folder of its own"),
        (["--runtime-command=cat tasks.jsonl"], "could read"),
        (["--runtime=mini_swe_agent", "--agent-version=latest"], "must be an exact version"),
        (["--runtime=mini_swe_agent", "--agent-path=agent.py"], "holds no mini-swe-agent"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(flags, complaint, capsys, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-oat01-of-a-subscription")
    with ModelServer() as server:
        run(server, *flags, exit_code=2)
    assert complaint in capsys.readouterr().err
    assert server.requests == []


@pytest.mark.parametrize("reads_its_file", [True, False])
def test_the_run_says_when_lessons_do_not_reach_the_first_request(reads_its_file, capsys):
    class FromFile(Recipe):
        instruction_file = "NOTES.md"

        def command(self, launch):
            notes = f"{launch.home}/NOTES.md" if reads_its_file else ""
            return f"cat {notes} - | python shell_agent.py"

    ksi.register_runtime(ksi.RuntimeSpec.for_agent("from_file", FromFile))
    task = TASK | {"files": {"shell_agent.py": Path("agent.py").read_text()}}
    flags = ["--runtime=from_file", "--improvement-strategy=raw_attempts", "--generations=2"]
    with ModelServer() as server:
        flags += [*write_tasks([task]), *server.flags(), "--output-json=results.json"]
        assert main([*flags, "--memory-seed-raw-attempts"]) == 0
    assert results()["traces"][1]["runtime_meta"]["lessons_arrived"] == reads_its_file
    assert ("lessons are missing" in capsys.readouterr().err) != reads_its_file


def test_compare_sets_agents_side_by_side(capsys):
    with ModelServer(running("touch done.txt")) as server:
        flags = [
            *write_tasks([TASK]),
            *server.flags(),
            *AGENT[2:],
            *ONCE[:3],
            "--seeds=1",
            "--json",
        ]
        main(["compare", "--runtimes=sandbox,command=openai-compatible/other", *flags])
    arms = json.loads(capsys.readouterr().out)["arms"]
    assert [arm["name"] for arm in arms] == ["sandbox", "command"]
    assert [asked.model for asked in server.requests] == ["tiny", "tiny", "other", "other"]


@pytest.mark.parametrize(
    ("program", "exit_code", "finding"),
    [
        ("echo Tool 3.14.1", 0, "agent: tool 3.14.1 with openai-compatible/tiny"),
        ("echo GLIBC not found >&2; exit 127", 1, "cannot start in the sandbox: GLIBC not found"),
    ],
)
def test_doctor_starts_the_agent_and_makes_no_call(program, exit_code, finding, capsys):
    class Versioned(Recipe):
        def command(self, launch):
            return "true"

        def version_command(self, launch):
            return program

    ksi.register_runtime(ksi.RuntimeSpec.for_agent("tool", Versioned))
    with ModelServer() as server:
        assert main(["doctor", "--runtime=tool", *server.flags()]) == exit_code
    assert finding in capsys.readouterr().out
    assert server.requests == []
