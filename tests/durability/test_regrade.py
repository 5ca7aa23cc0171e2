from support import long_run
from support.served_loop import results, write_tasks

from ksi.cli import main
from ksi.errors import SandboxError
from ksi.eval.command import CommandEvaluator


def scores():
    return {(t["generation"], t["task_id"]): t["native_score"] for t in results()["traces"]}


def mend(**checks):
    write_tasks(
        [
            long_run.task(task["task_id"], checks.get(task["task_id"], task["eval"]["command"]))
            for task in long_run.TASKS
        ]
    )


def test_a_mended_grader_changes_verdicts_keeps_the_old_and_names_the_lessons(server, capsys):
    assert main([*long_run.flags(server), "--generations", "1"]) == 0
    server.requests.clear()
    before = scores()
    mend(easy="false", hard="true")
    assert (main(["regrade", "--dry-run"]), scores()) == (0, before)
    assert long_run.rows("SELECT * FROM old_grades") == []
    capsys.readouterr()

    assert main(["regrade"]) == 0

    said = capsys.readouterr().out
    assert "Graded 5 attempts again. Verdicts changed: 2." in said
    assert scores() == before | {(1, "easy"): 0.0, (1, "hard"): 1.0}
    old = long_run.rows("SELECT generation, task_id, score FROM old_grades")
    assert {(generation, task): score for generation, task, score in old} == before
    lessons = long_run.outcome()["lessons"].values()
    resting = {
        lesson.id
        for lesson in lessons
        if any(each.task_id in ("easy", "hard") for each in lesson.evidence)
    }
    assert {lesson.id for lesson in lessons if lesson.id in said} == resting
    assert 0 < len(resting) < len(lessons)
    assert server.requests == []

    assert main(["--resume", "--generations", "2"]) == 0
    assert (2, "easy") in scores()
    assert (2, "hard") not in scores()


def test_a_passing_fault_does_not_cost_an_attempt_its_verdict(server, monkeypatch):
    main([*long_run.flags(server), "--generations", "1", "--no-memory", "--max-tasks", "2"])
    before, evaluate, faults = scores(), CommandEvaluator.evaluate, [SandboxError("it died")]

    def fail_once(self, **given):
        if faults:
            raise faults.pop()
        return evaluate(self, **given)

    monkeypatch.setattr(CommandEvaluator, "evaluate", fail_once)
    assert main(["regrade", "--max-concurrent-tasks", "1"]) == 0
    assert (scores(), faults) == (before, [])


def test_attempts_are_not_regraded_against_another_question(server, capsys):
    main([*long_run.flags(server), "--generations", "1", "--no-memory", "--max-tasks", "1"])
    before = scores()
    write_tasks([{**long_run.TASKS[0], "prompt": "Something else."}, *long_run.TASKS[1:]])
    assert (main(["regrade"]), scores()) == (2, before)
    assert "the prompt or the starting files of 'easy' changed" in capsys.readouterr().err


def test_a_grader_that_cannot_start_changes_no_verdict(server, capsys):
    assert main([*long_run.flags(server), "--generations", "1", "--no-memory"]) == 0
    before = scores()
    mend(easy="absent-runner")
    assert (main(["regrade"]), scores()) == (1, before)
    assert "easy: its grader cannot start" in capsys.readouterr().err
