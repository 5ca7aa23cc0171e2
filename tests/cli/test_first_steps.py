import stat
from importlib.metadata import version
from pathlib import Path

import pytest
from support.installed_job import agent
from support.model_server import KEY, ModelServer
from support.plugin_rig import hide_engines
from support.sandboxes import needs_bubblewrap
from support.served_loop import results, with_citing_forums

from ksi.cli import main


@needs_bubblewrap
def test_the_commands_that_init_prints_work_once_the_key_is_in(capsys, monkeypatch):
    hide_engines(monkeypatch)
    assert main(["init", "my work"]) == 0
    printed = capsys.readouterr().out.splitlines()
    assert "  cd 'my work'" in printed
    commands = [line.split()[1:] for line in printed if line.startswith("  ksi ")]
    monkeypatch.chdir("my work")
    assert main(commands[0]) == 1
    assert "ANTHROPIC_API_KEY" in capsys.readouterr().out

    with ModelServer(with_citing_forums(agent)) as server:
        profile = Path("provider.env")
        filled = f"ANTHROPIC_API_KEY={KEY}\nANTHROPIC_BASE_URL={server.base_url}"
        profile.write_text(profile.read_text().replace("ANTHROPIC_API_KEY=", filled))
        assert [main(command) for command in commands] == [0, 0, 0, 0]

    assert "1/2 (50%)" in capsys.readouterr().out
    assert main(["export", "--config", "ksi.toml", "--csv", "attempts.csv"]) == 0


def test_init_overwrites_nothing_and_keeps_the_key_private():
    Path("tasks.jsonl").write_text("mine")
    Path(".gitignore").write_text("build")
    assert main(["init"]) == main(["init"]) == 0

    assert Path("tasks.jsonl").read_text() == "mine"
    assert Path(".gitignore").read_text() == "build\nprovider.env\nruntime_state/\n"
    assert stat.S_IMODE(Path("provider.env").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("ids", "flags", "held_out"),
    [("mean\n", [], 1), ("", [], 0), ("mean\n", ["--holdout-fraction", "0"], 0)],
)
def test_a_run_holds_out_what_mine_chose(ids, flags, held_out, capsys):
    Path("tasks.holdout.txt").write_text(ids)
    assert main(["init"]) == 0
    assert capsys.readouterr().out.endswith("  ksi run --config ksi.toml\n")

    with ModelServer(lambda asked: "") as server:
        flags = [*flags, *server.flags(), "--price", "1,2", "--skip-task-check", "--dry-run"]
        assert main(["run", "--config", "ksi.toml", *flags]) == 0

    assert f"{2 - held_out} to train on, {held_out} held out" in capsys.readouterr().out


PLUGIN = """
import ksi

class Echo:
    def run_task(self, **kwargs):
        return "hello"

option = ksi.Option("loudness", 1)
ksi.register_runtime(ksi.RuntimeSpec("echo", lambda *_: Echo(), options=(option,)), replace=True)
"""
CONFIG = """
evaluator = "none"
plugin = ["echo_runtime.py"]
runtime = "echo"
loudness = 11
tasks-path = "tasks.jsonl"
task_ids = ["a", 2]
Generations = 5
no_memory = true
no-drop-solved = true
require_vector = false
output_json = "results.json"
seeds = 2
"""


@pytest.fixture
def project():
    folder = Path("project")
    folder.mkdir()
    (folder / "echo_runtime.py").write_text(PLUGIN)
    tasks = (f'{{"task_id": "{name}", "prompt": "Go."}}\n' for name in "a2c")
    (folder / "tasks.jsonl").write_text("".join(tasks))
    return folder


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_file_holds_flags_and_the_command_line_wins(project, encoding):
    (project / "ksi.toml").write_text(CONFIG, encoding=encoding, newline="\r\n")
    assert main(["--generations", "2", "--config", "project/ksi.toml", "--loudness", "1"]) == 0

    result = results(project / "results.json")
    assert [trace["task_id"] for trace in result["traces"]] == ["a", "2", "a", "2"]
    assert (result["args"]["loudness"], result["args"]["drop_solved"]) == (1, False)


def test_validate_leaves_the_run_s_result_file_alone(project):
    (project / "ksi.toml").write_text(CONFIG)
    main(["validate", "--config", "project/ksi.toml"])
    assert not (project / "results.json").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("generation = 3", "unknown key 'generation'; did you mean 'generations'"),
        ("generations = 'many'", "generations: expected a whole number"),
        ("generations = ", "line 1"),
        ("[run]\nseed = 1", "remove the heading [run]"),
        ("max-tasks = 1\nmax_tasks = 2", "max_tasks is given twice"),
        ("log_level = 'loud'", "expected one of DEBUG"),
        ("evaluator = 'nobody'", "unknown evaluator 'nobody'"),
    ],
)
def test_a_mistake_in_a_config_file_is_named_with_the_file(text, cause, capsys):
    Path("ksi.toml").write_text(text + "\n")
    assert main(["--config", "ksi.toml"]) == 2
    complaint = capsys.readouterr().err
    assert "ksi.toml" in complaint
    assert cause in complaint


def test_version_and_help(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"ksi {version('ksi')}\n"
    assert main(["--help"]) == 0
    shown = capsys.readouterr().out
    assert "take the lessons away:\n  export" in shown
    assert len(shown.splitlines()) <= 24 and max(map(len, shown.splitlines())) <= 80


def test_the_help_of_run_is_short_and_says_how_to_see_the_rest(capsys):
    assert main(["run", "--help"]) == 0
    short = capsys.readouterr().out
    assert "--max-cost-usd" in short and "ksi run --help-all" in short
    assert "--ray-address" not in short
    for arguments in (["run", "--help-all"], ["--help-all"]):
        assert main(arguments) == 0
        assert "--ray-address" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "text", "evaluator"),
    [
        ("q.csv", "question,answer\nOne?,1\nTwo?,2", "exact"),
        ("q.jsonl", '{"question": "One?", "answer": "1"}', "exact"),
        (
            "t.jsonl",
            '{"task_id": "a", "prompt": "Go.", "answer_only": true, "rubric": "?"}',
            "judge",
        ),
    ],
)
def test_a_run_takes_a_task_file_or_a_table_as_its_argument(name, text, evaluator, capsys):
    Path(name).write_text(text)
    chosen = ["--evaluator", "judge"] if evaluator == "judge" else []
    with ModelServer() as server:
        assert main(["run", name, "--dry-run", *chosen, *server.flags()]) == 0
    assert f"Evaluator:   {evaluator}" in capsys.readouterr().out


def test_the_key_that_was_meant_is_named(capsys):
    Path("t.jsonl").write_text('{"id": "a", "prompt": "Go.", "eval": {"command": "true"}}')
    assert main(["validate", "t.jsonl"]) == 2
    assert "did you mean 'task_id'" in capsys.readouterr().err
