from pathlib import Path

import pytest
from support.model_server import ModelServer
from support.served_loop import results, with_citing_forums, write_tasks

from ksi.cli import main
from ksi.memory.store import open_experiment

ADD = ["--resume", "--add-tasks"]


def riddle(number, **more):
    command = 'grep -q yes "$KSI_ANSWER_FILE"'
    task = {"task_id": f"t{number}", "prompt": f"Riddle {number}.", "answer_only": True}
    return task | {"eval": {"command": command}} | more


@pytest.fixture
def start():
    with ModelServer(with_citing_forums(lambda asked: "yes")) as server:

        def start(count, *flags, status=0):
            write_tasks(map(riddle, range(count)))
            own = ["--tasks-path=tasks.jsonl", "--sandbox=local", "--output-json=results.json"]
            assert main([*own, "--generations=1", *server.flags(), *flags]) == status

        yield start


def attempted(generation):
    return {it["task_id"] for it in results()["traces"] if it["generation"] == generation}


def holdouts():
    with open_experiment() as experiment:
        return {task.id for task in experiment.tasks.by_id.values() if task.holdout}


def test_new_tasks_train_while_the_holdouts_stay(start, capsys):
    start(4, "--holdout-fraction=0.5", "--validation-fraction=0.5")
    held_out, first = holdouts(), attempted(1)
    write_tasks(map(riddle, range(8)))

    assert main([*ADD]) == 2
    assert "Pass --generations 2" in capsys.readouterr().err
    assert main([*ADD, "--generations=2", "--dry-run"]) == 0
    assert "4 to train on, 2 held out" in capsys.readouterr().out
    assert main([*ADD, "--generations=2"]) == 0
    assert main(["--resume", "--generations=3"]) == 0
    assert main(["regrade"]) == 0

    assert holdouts() == attempted(3) == held_out
    assert attempted(1) == first
    assert attempted(2) == held_out | {"t4", "t5", "t6", "t7"}


def test_an_experiment_that_had_solved_all_goes_on_with_its_lessons(start, capsys):
    start(1, "--generations=5")
    write_tasks([riddle(0), riddle(1, eval={"command": "true"})])
    assert main([*ADD]) == 2
    assert "t1: passes untouched" in capsys.readouterr().err

    write_tasks(map(riddle, range(2)))
    assert main(["--resume"]) == 2
    assert "pass --add-tasks" in capsys.readouterr().err
    assert main([*ADD]) == 0
    assert (attempted(1), attempted(2)) == ({"t0"}, {"t1"})
    assert [(it["solved"], it["tasks"]) for it in results()["generations"]] == [(1, 1), (2, 2)]
    with open_experiment() as experiment:
        assert any(experiment.lessons.shown().values())


def test_a_generation_that_has_begun_ends_without_the_new_tasks(start):
    start(2, "--max-tokens=1", "--max-concurrent-tasks=1", status=3)
    write_tasks(map(riddle, range(3)))

    assert main([*ADD, "--generations=2", "--max-tokens=1000000"]) == 0
    assert (attempted(1), attempted(2)) == ({"t0", "t1"}, {"t2"})


def test_a_row_with_a_new_label_is_added_and_the_earlier_rows_stay_as_they_were():
    rows = "".join(f"Riddle {number}?,{'yes' if number % 2 else 'no'}\n" for number in range(6))
    Path("rows.csv").write_text(f"question,answer\n{rows}")
    table = ["--task-source=table", "--tasks-path=rows.csv", "--answer-match=label"]
    table += ["--prompt-template={question} One of: {labels}", "--validation-task-ids=row-6"]
    with ModelServer(with_citing_forums(lambda asked: "yes")) as server:
        assert main([*table, *server.flags(), "--generations=1", "--output-json=results.json"]) == 0
        Path("rows.csv").write_text(f"question,answer\n{rows}Riddle 6?,maybe\n")
        assert main([*ADD, "--generations=2"]) == 0
        assert main(["--resume", "--generations=3"]) == 0

    assert "row-7" in attempted(2)
    prompts = {asked.last for asked in server.requests if not asked.schema}
    assert all(("Riddle 6?" in each) == ("maybe" in each.split("One of")[-1]) for each in prompts)
