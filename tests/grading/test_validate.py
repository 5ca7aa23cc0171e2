from pathlib import Path

from support.served_loop import results, write_tasks

from ksi.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples/tasks.jsonl"


def validate(*flags):
    return main(["validate", "--sandbox", "local", "--output-json", "results.json", *flags])


def scores():
    return {
        it["task_id"]: (it["untouched_score"], it["reference_score"]) for it in results()["tasks"]
    }


def task(name, command, **more):
    return {"task_id": name, "prompt": "Go.", "eval": {"command": command}, **more}


def test_the_examples_are_sound_and_nothing_is_left_behind():
    assert validate("--tasks-path", str(EXAMPLES), "--holdout-task-ids", "ordinal") == 0
    assert list(scores().values()) == [(0.0, 1.0)] * 6
    assert [path.name for path in Path().iterdir()] == ["results.json"]


def test_each_unsound_task_is_listed_with_its_cause(capsys):
    slow = {"task_id": "slow", "prompt": "Go.", "eval": {"command": "sleep 9", "timeout_sec": 0.1}}
    guarded = task("cheats", "sh test.sh")
    guarded["eval"]["protected"] = ["test.sh"]
    tasks = [
        task("sound", "test -e a", reference={"a": ""}),
        task("asked", 'grep -q 42 "$KSI_ANSWER_FILE"', answer_only=True, reference="42"),
        task("unproven", "false"),
        task("easy", "true"),
        task("wrong", "cat a", reference={"b": ""}),
        guarded | {"files": {"test.sh": "false"}, "reference": {"test.sh": "true"}},
        slow,
        {"task_id": "ungraded", "prompt": "Go."},
    ]
    assert validate(*write_tasks(tasks)) == 1

    assert scores() == {
        "sound": (0.0, 1.0),
        "asked": (0.0, 1.0),
        "unproven": (0.0, None),
        "easy": (1.0, None),
        "wrong": (0.0, 0.0),
        "cheats": (0.0, 0.0),
        "slow": (None, None),
        "ungraded": (None, None),
    }
    out, err = capsys.readouterr()
    listed = [line.split(":")[0] for line in out.splitlines()[:-2] if line[0] != " "]
    assert listed == ["easy", "wrong", "cheats", "slow", "ungraded"]
    assert "reference is flagged for test.sh" in out and "eval.protected" in out
    assert "cat: a: No such file" in out and "flagged for test.sh" in err


def test_a_flaky_task_is_named(capsys, tmp_path):
    every_other_time = f"rm {tmp_path}/seen && exit 1; touch {tmp_path}/seen"
    assert validate(*write_tasks([task("a", every_other_time, passes_untouched=True)])) == 1
    assert "a: is flaky" in capsys.readouterr().out


def test_what_an_agent_could_change_of_the_grader_gets_a_warning(capsys):
    files = {"sub/check.sh": "false", "Makefile": "", "data": ""}
    command = "false && make test; cd sub && timeout 5 sh -e check.sh ../data"
    tasks = [task("a", command, files=files)]
    assert validate(*write_tasks(tasks)) == 0
    assert "a: warning: the agent can change Makefile, which" in capsys.readouterr().out


def test_a_script_that_may_be_the_grader_or_the_task_is_a_problem(capsys):
    named = task("a", "sh main.sh", files={"main.sh": "false"}) | {"prompt": "Mend main.sh."}
    assert validate(*write_tasks([named])) == 1
    assert 'add "protected": ["main.sh"]' in capsys.readouterr().out


def test_tasks_are_graded_at_the_same_time(tmp_path):
    def meets(own, other):
        return task(
            own,
            f"touch {tmp_path}/{own}; until [ -e {tmp_path}/{other} ]; do sleep 0.01; done; false",
        )

    assert validate(*write_tasks([meets("a", "b"), meets("b", "a")])) == 0


def test_the_task_file_is_never_overwritten(capsys):
    flags = write_tasks([task("a", "false")])
    assert validate(*flags, "--output-json", "tasks.jsonl") == 2
    assert "would overwrite" in capsys.readouterr().err
