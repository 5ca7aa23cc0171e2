import json
import random
import subprocess
from pathlib import Path

import pytest
from support.application_rig import teacher
from support.checkouts import commit
from support.loop_rig import STORE, run_loop
from support.served_loop import write_tasks

from ksi.cli import main
from ksi.eval.registry import EVALUATORS, EvaluatorSpec
from ksi.memory.store import NoSuchExperiment, open_experiment
from ksi.models import RuntimeResult
from ksi.report.compare.interval import detectable_points, paired_interval
from ksi.runtime.registry import RUNTIMES, RuntimeSpec
from ksi.tasks.loaders import load_tasks_for_source
from ksi.tokens import TokenUsage

RUN = "--tasks-path tasks.jsonl --runtime reciter --evaluator password --seeds 2"
GUIDE = "# Guide\n\n## Style\nBe brief.\n```sh\n## a comment\n```\n## The password\nswordfish\n"


class Reciter:
    """Answers with what it was told, and with the Markdown files that it finds."""

    def __init__(self):
        self.told = []

    def run_task(self, *, agent_seed_package, workspace, **kwargs):
        self.told.append(agent_seed_package.get("memory_md", ""))
        found = [path.read_text() for path in (workspace / "repo").glob("*.md")]
        tokens = {"Be thorough.": 500, "Give up.": 10, "Say swordfish.": 75}.get(self.told[-1], 100)
        return RuntimeResult(" ".join([self.told[-1], *found]), token_usage=TokenUsage(tokens))

    def evaluate(self, *, model_output, **kwargs):
        return {"native_score": float("swordfish" in model_output)}


@pytest.fixture(autouse=True)
def reciter(monkeypatch):
    reciter = Reciter()
    monkeypatch.setitem(RUNTIMES.by_name, "reciter", RuntimeSpec("reciter", lambda *_: reciter))
    spec = EvaluatorSpec("password", lambda args: reciter)
    monkeypatch.setitem(EVALUATORS.by_name, "password", spec)
    write_tasks({"task_id": f"t{n}", "prompt": f"Riddle {n}."} for n in range(6))
    Path("AGENTS.md").write_text(GUIDE)
    Path("idle.md").write_text("Be brief.")
    return reciter


@pytest.fixture
def trial(capsys):
    def trial(arguments, status=0):
        assert main(f"trial {RUN} {arguments} --json".split()) == status
        printed = capsys.readouterr()
        pairs = json.loads(printed.out or "{}").get("pairs", [])
        return {each["second"]: each["verdict"] for each in pairs}, printed.err

    return trial


def test_each_section_is_left_out_in_turn(trial, reciter):
    verdicts, said = trial("AGENTS.md --sections --fail-on-regression")

    assert verdicts == {
        "without": "with is better",
        "without-1-style": "cannot tell",
        "without-2-the-password": "with is better",
    }
    assert {GUIDE.strip(), "", "# Guide\n\n## The password\nswordfish"} < set(reciter.told)
    assert "6 tasks and 2 seeds can show a change of about 100 points" in said
    with pytest.raises(NoSuchExperiment), open_experiment():
        pass


def test_only_a_worse_file_fails_and_a_resume_pays_nothing_again(trial, reciter):
    assert trial("idle.md AGENTS.md --fail-on-regression", 4)[0] == {"other": "other is better"}
    assert trial("idle.md AGENTS.md --resume")[0] == {"other": "other is better"}
    assert len(reciter.told) == 24

    Path("idle.md").write_text("Be long.")
    assert "--instructions was 'Be brief.'" in trial("idle.md AGENTS.md --resume", 2)[1]


@pytest.mark.parametrize(
    ("text", "status", "said"),
    [
        ("Be thorough.", 4, "a task costs more. 6 tasks, with 2 seeds."),
        ("Be thorough.", 4, "500 tokens against 100: +400% on a typical task (95% interval +400%"),
        ("Say swordfish.", 0, "with is better; in the arm 'with', a task costs less."),
        ("Give up.", 0, "a task is cheaper only where it goes unsolved"),
    ],
)
def test_what_a_task_costs_is_part_of_the_verdict(capsys, text, status, said):
    Path("AGENTS.md").write_text(text)

    assert main(f"trial AGENTS.md {RUN} --fail-on-regression".split()) == status
    assert said in " ".join(capsys.readouterr().out.split())


def test_the_report_after_a_trial_is_the_trials_and_git_sees_neither(trial, capsys):
    commit(".", {"README.md": "An app."})
    trial("AGENTS.md")

    assert main(["report"]) == main(["status"]) == main(["show", "t0"]) == 0
    assert "with is better" in capsys.readouterr().out
    assert Path("runtime_state/reports/trial.with.seed0_report.html").exists()
    assert "runtime_state" not in subprocess.check_output(["git", "status", "-s"], text=True)


@pytest.mark.parametrize("export", ["--agents-md learned.md", "--lessons learned"])
def test_a_task_that_the_lessons_were_learned_from_is_no_hold_out(capsys, export):
    write_tasks({"task_id": f"t{n}", "prompt": f"Riddle {n}."} for n in range(9))
    tasks = load_tasks_for_source(task_source="custom", tasks_path="tasks.jsonl")[:3]
    run_loop(tasks, llm=teacher(), improvement_strategy="direct", num_generations=1)
    assert main(f"export {export} --knowledge-db-path {STORE}".split()) == 0
    command = f"trial {export.split()[1]} {RUN} --json"
    capsys.readouterr()

    assert main(f"{command} --holdout-task-ids t0,t3,t4,t5,t6,t7,t8".split()) == 0
    pair = json.loads(capsys.readouterr().out)["pairs"][0]
    assert (pair["measure"], pair["tasks"], pair["verdict"]) == ("holdout", 6, "with is better")
    assert main(f"{command} --max-tasks 3".split()) == 2
    assert "learned from every one of these tasks" in capsys.readouterr().err


def test_the_control_does_not_find_the_file_in_the_repository(trial):
    start = commit("app", {"AGENTS.md": GUIDE, "README.md": "An app."})
    task = {"workspace_dir": "app", "commit": start}
    write_tasks({"task_id": n, "prompt": f"Riddle {n}.", **task} for n in range(6))

    assert trial("app/AGENTS.md")[0] == {"without": "with is better"}


@pytest.mark.parametrize("name", ["SKILL.md", "lesson.md"])
def test_a_skill_or_a_folder_of_lessons_is_given_without_its_front_matter(trial, reciter, name):
    Path("folder").mkdir()
    Path("folder", name).write_bytes(b"---\r\nalways: true\r\n---\r\nSay swordfish.\r\n")

    assert trial("folder")[0] == {"without": "with is better"}
    assert not any("always" in text for text in reciter.told)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.md", "missing.md"),
        ("AGENTS.md AGENTS.md", "say the same"),
        ("idle.md --sections", "no two headings"),
        ("AGENTS.md --output-json AGENTS.md", "AGENTS.md"),
        ("AGENTS.md --max-tasks 5 --fail-on-regression", "could never fail"),
        ("AGENTS.md --seeds 1 --fail-on-regression", "could never fail"),
    ],
)
def test_a_trial_that_could_show_nothing_is_refused(trial, reciter, arguments, message):
    assert message in trial(arguments, 2)[1]
    assert not reciter.told
    assert Path("AGENTS.md").read_text() == GUIDE


@pytest.mark.parametrize(("tasks", "seeds"), [(20, 3), (30, 5)])
def test_the_announced_effect_is_found_and_no_effect_seldom_is(tasks, seeds):
    draw = random.Random(0).random

    def share_with_a_verdict(effect):
        def row():
            return [(draw() < 0.5 + effect / 2) - (draw() < 0.5 - effect / 2) for _ in range(seeds)]

        tables = ([row() for _ in range(tasks)] for _ in range(200))
        return sum(paired_interval(each).excludes_zero for each in tables) / 200

    assert share_with_a_verdict(detectable_points(tasks, seeds) / 100) > 0.65
    assert share_with_a_verdict(0) <= 0.05


def test_a_later_trial_takes_no_attempt_from_before_the_grader_changed(reciter, capsys):
    command = ["trial", "idle.md", *RUN.split(), "--json"]
    assert main(command) == 0
    capsys.readouterr()
    reciter.evaluate = lambda **given: {"native_score": 1.0}

    assert main(command) == 0

    arms = json.loads(capsys.readouterr().out)["arms"]
    assert [arm["mean_scores"]["training"] for arm in arms] == [1.0, 1.0]
