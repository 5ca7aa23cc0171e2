import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.loop_rig import run_loop, stored, tasks_named
from support.report_rig import FEEDBACK, LESSON, SECRETS, Runtime, json_from, ksi_on, run_story

from ksi.cli import main
from ksi.memory.records import Lesson
from ksi.memory.store import default_store_path


def printed(capsys, store, *arguments):
    capsys.readouterr()
    assert ksi_on(store, *arguments) == 0
    return capsys.readouterr().out


def lesson_id(capsys, store):
    return json_from(capsys, store, "lessons")["lessons"][0]["id"]


def test_status_gives_progress_and_spend(store, capsys):
    (status,) = json_from(capsys, store, "status")["experiments"]

    assert (status["experiment"], status["state"]) == ("story", "finished")
    assert (status["generations_finished"], status["generations_planned"]) == (2, 2)
    assert [(g["solved"], g["unscored"], g["holdouts_solved"]) for g in status["generations"]] == [
        (0, 1, 0),
        (1, 1, 1),
    ]
    phases = status["spend_by_phase"].values()
    assert status["spend"]["tokens"] == sum(each["tokens"] for each in phases) > 0
    assert "1/3 (33%)" in printed(capsys, store, "status")


def test_status_in_an_empty_folder_creates_nothing(capsys):
    assert main(["status"]) == 0
    assert "no experiment" in capsys.readouterr().out
    assert not list(Path().iterdir())


def test_status_loads_no_sdk_and_no_engine(store):
    code = "import sys; from ksi.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", code, "status", "--knowledge-db-path", store]
    words = set(subprocess.check_output(command, text=True).split())

    assert "finished" in words
    heavy = {"anthropic", "openai", "numpy", "scipy", "jinja2", "mcp", "genai_prices"}
    assert not words & {*heavy, "ksi.orchestrator.engine", "ksi.orchestrator.components"}


def test_commands_take_a_name_or_the_latest_experiment(capsys):
    for name in ("old", "new"):
        where = {"experiment_name": name, "knowledge_db_path": default_store_path(name)}
        run_loop(tasks_named(name), num_generations=1, **where)

    def read(*arguments):
        assert main([*arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    assert [each["experiment"] for each in read("status")["experiments"]] == ["old", "new"]
    assert [each["experiment"] for each in read("status", "old")["experiments"]] == ["old"]
    assert read("lessons")["experiment"] == "new"
    assert read("lessons", "old")["experiment"] == "old"
    assert read("lessons", "--experiment-name", "old", "search", "x")["experiment"] == "old"
    assert read("show", "id-old", "old")["statement"] == "problem old"


def test_a_comparison_stands_for_its_first_arm(comparison_store, capsys):
    for name in ([], ["trial"]):
        found = json_from(capsys, comparison_store, "lessons", *name)
        assert found["experiment"] == "trial.knowledge.seed0"
    assert len(json_from(capsys, comparison_store, "status", "trial")["experiments"]) == 4


def test_show_gives_each_attempt_and_one_in_full(store, capsys):
    first, second = json_from(capsys, store, "show", "link-1")["attempts"]

    assert (first["outcome"], first["feedback"], first["lessons_shown"]) == ("failed", FEEDBACK, [])
    assert second["outcome"] == "solved"
    assert lesson_id(capsys, store) in second["lessons_shown"]
    text = printed(capsys, store, "show", "link-1", "--generation", 1)
    assert all(part in text for part in (FEEDBACK, "undefined symbol zebrafish", "+++ b/notes.txt"))


def test_an_attempt_that_tampered_with_its_tests_is_flagged(store, capsys):
    assert "partial, flagged" in printed(capsys, store, "show", "half-2")
    assert "steps are withheld" not in printed(capsys, store, "show", "half-2")
    assert "flagged" not in printed(capsys, store, "show", "link-1")
    printed(capsys, store, "export", "--csv", "attempts.csv")
    assert Path("attempts.csv").read_text().count("conftest.py") == 2


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_show_leaves_hidden_output_out_unless_asked(store, capsys, form):
    def everything(*flags):
        tasks = ("half-2", "crash-3")
        return "".join(printed(capsys, store, "show", task, *form, *flags) for task in tasks)

    assert "SECRET" not in everything()
    asked = everything("--show-hidden")
    assert [each for each in SECRETS if each not in asked] == []


def test_a_lesson_has_evidence_credit_and_history(store, capsys):
    (found,) = json_from(capsys, store, "lessons", "search", "linking zebrafish Pass")["lessons"][
        :1
    ]
    lesson = json_from(capsys, store, "lessons", "show", found["id"][:6])

    assert lesson["text"] == LESSON
    assert (lesson["evidence"][0]["quote"], lesson["evidence"][0]["task_id"]) == (
        FEEDBACK,
        "link-1",
    )
    # The hold-out and the unscored attempt were shown it too, and do not count.
    assert lesson["credit"] == {"shown": 2, "solved": 1, "improved": 0}
    assert lesson["history"][0]["operation"] == "add"
    for arguments in (["list"], ["show", lesson["id"]]):
        text = printed(capsys, store, "lessons", *arguments)
        assert LESSON in text
        assert "association, not cause" in text
    assert json_from(capsys, store, "lessons", "search", '"nowhere" OR (')["lessons"] == []


def test_added_and_retired_lessons_hold_when_the_run_is_resumed(store, capsys):
    retired = lesson_id(capsys, store)
    printed(capsys, store, "lessons", "retire", retired, "--reason", "it misleads")
    printed(capsys, store, "lessons", "add", "Drink tea.", "--applies-when", "stuck")
    printed(capsys, store, "lessons", "add", "Count twice.", "--task", "half-2")

    assert retired not in printed(capsys, store, "lessons")
    assert retired in printed(capsys, store, "lessons", "--all", "list")
    assert "it misleads" in printed(capsys, store, "lessons", "show", retired)
    memories = run_story(knowledge_db_path=store, resume=True, num_generations=3).memories
    assert "Drink tea." in memories[3, "held-4"]
    assert "Pass --frobnicate" not in memories[3, "held-4"]
    assert [task for (_, task), text in memories.items() if "Count twice." in text] == ["half-2"]


def test_a_lesson_added_after_a_stop_reaches_the_attempts_that_had_not_begun(capsys):
    class Stopping(Runtime):
        def run_task(self, *, generation, **kwargs):
            if generation == 2:
                raise KeyboardInterrupt
            return super().run_task(generation=generation, **kwargs)

    with pytest.raises(KeyboardInterrupt):
        run_story(Stopping())
    assert json_from(capsys, "store.sqlite", "status")["experiments"][0]["state"] == "stopped"
    printed(capsys, "store.sqlite", "lessons", "add", "Drink tea.")

    assert "Drink tea." in run_story(resume=True).memories[2, "link-1"]


def test_a_long_list_has_one_aligned_line_for_each_lesson(store, capsys):
    added = [Lesson(id=f"n{number}", text=f"Rule {number}\n\x1b[2J.") for number in range(300)]
    with stored(store) as experiment:
        experiment.lessons.commit("many", added)

    header, *lines = printed(capsys, store, "lessons").splitlines()

    texts = [line[header.index("lesson") :] for line in lines if line.startswith("n")]
    assert texts == [f"Rule {number} \ufffd[2J." for number in range(300)]


def test_text_cannot_steer_the_terminal(store, capsys):
    text = "[bold]x[/] \x1b]0;title\x07 \x9b2J"
    added = json_from(capsys, store, "lessons", "add", text)

    assert added["text"] == text
    shown = printed(capsys, store, "lessons") + printed(
        capsys, store, "lessons", "show", added["id"]
    )
    assert shown.count("[bold]x[/]") == 2
    assert not set(shown) & set("\x1b\x07\x9b")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["status", "stroy"], "did you mean 'story'"),
        (["report", "stroy"], "did you mean 'story'"),
        (["report", "--control", "absent"], "no experiment 'absent'"),
        (["report", "-o", "store.sqlite"], "is the store itself"),
        (["show", "link-2"], "did you mean 'link-1'"),
        (["show", "link-1", "--generation", 7], "it has 1, 2"),
        (["lessons", "show", "absent"], "no lesson 'absent'"),
        (["lessons", "retire", "L"], "3 lessons start with 'L'"),
        (["lessons", "add", " "], "needs some text"),
        (["lessons", "add", "x", "--task", "held-4"], "hold-out"),
        (["lessons", "add", "x", "--task", "absent"], "no task 'absent'"),
        (["export"], "say what to export"),
        (["export", "--csv", "store.sqlite"], "is the store itself"),
        (["export", "--csv", "same", "--bundle", "same"], "cannot share one path"),
        (["export", "--bundle", "."], "not a regular file"),
        (["export", "--submission", "s.json"], "no submission format"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(store, capsys, arguments, complaint):
    before = store.read_bytes()

    assert ksi_on(store, *arguments) == 2
    assert complaint in capsys.readouterr().err
    assert store.read_bytes() == before


def test_status_says_that_memory_was_off_and_credits_no_lessons(capsys):
    run_story(no_memory=True)
    (status,) = json_from(capsys, "store.sqlite", "status")["experiments"]
    assert status["strategy"] == "no_memory"

    assert ksi_on("store.sqlite", "status") == 0
    printed = capsys.readouterr().out
    assert "Memory was off" in printed
    assert "with lessons" not in printed
