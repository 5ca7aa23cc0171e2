"""`ksi show TASK`: a task, its attempts, and one of them in full."""

import json
from argparse import ArgumentParser, Namespace
from textwrap import indent
from typing import Any

from ksi.cli.parser import add_experiment_flags
from ksi.errors import InputError
from ksi.files.inputs import suggest
from ksi.report.terminal import say, say_json, say_table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("task", metavar="TASK", help="the task's id")
    add_experiment_flags(parser)
    parser.add_argument("--generation", type=int, metavar="N", help="only this attempt")
    parser.add_argument("--show-hidden", action="store_true", help="include hidden grader output")
    parser.add_argument("--json", action="store_true", help="print JSON, with every attempt whole")


def execute(args: Namespace) -> int:
    from ksi.report.attempt_view import AttemptViewer
    from ksi.report.choosing import open_chosen
    from ksi.report.reading import attempts_by_task

    with open_chosen(args.experiment_name, args.knowledge_db_path) as experiment:
        tasks = experiment.tasks.by_id
        if args.task not in tasks:
            hint = suggest(args.task, tasks)
            raise InputError(f"{experiment.name} has no task {args.task!r}{hint}")
        task, scores = tasks[args.task], attempts_by_task(experiment).get(args.task, [])
        viewer = AttemptViewer(experiment, show_hidden=args.show_hidden)
        attempts = [viewer.view(s) for s in scores if args.generation in (None, s.generation)]
    if not attempts and args.generation is not None:
        made = ", ".join(str(each.generation) for each in scores) or "none"
        raise InputError(f"{task.id} has no attempt in generation {args.generation}; it has {made}")
    if args.json:
        about = {"task_id": task.id, "holdout": task.holdout, "statement": task.statement}
        say_json({**about, "attempts": attempts})
        return 0
    _section(task.id + (" (hold-out)" if task.holdout else ""), task.statement)
    if not attempts:
        say("No attempt has been graded yet.")
        return 0
    say_table(("generation", "outcome", "score", "tokens", "lessons shown"), map(_row, attempts))
    say(f"\nGeneration {attempts[-1]['generation']}\n")
    _print_attempt(attempts[-1])
    return 0


def _row(attempt: dict[str, Any]) -> tuple[object, ...]:
    score = "-" if attempt["score"] is None else f"{attempt['score']:g}"
    lessons = len(attempt["lessons_shown"])
    outcome = attempt["outcome"] + (", flagged" if attempt["tampered_files"] else "")
    outcome += f", {attempt['stop_reason'].replace('_', ' ')}" if attempt["stop_reason"] else ""
    return attempt["generation"], outcome, score, f"{attempt['tokens']:,}", lessons


def _print_attempt(attempt: dict[str, Any]) -> None:
    _section("Lessons shown", " ".join(attempt["lessons_shown"]))
    for step in attempt["transcript"]:
        if step["type"] == "tool_call":
            _section(f"Tool {step['tool']}", "\n".join(step["input"].values()) or "(no input)")
            _section("Printed", step["output"])
        elif step["type"] == "send_back":
            _section("Sent back", step.get("text", "(hidden; see --show-hidden)"))
        elif step["type"] == "user_message":
            _section("Told", step["text"])
        elif step["text"] != attempt["answer"]:
            _section("Agent", step["text"])
    _section("Last message" if attempt["ended_early"] else "Answer", attempt["answer"])
    _section("Ended early", attempt["ended_early"])
    _section("Patch", attempt["patch"])
    _section("Grade", ", ".join(f"{key} {value}" for key, value in attempt["facts"].items()))
    _section(
        "Flagged: it changed files that decide the grade", "\n".join(attempt["tampered_files"])
    )
    _section("Feedback", attempt["feedback"])
    _section("Error", attempt["error"])
    if "hidden" in attempt:
        _section("Hidden", json.dumps(attempt["hidden"], indent=2, ensure_ascii=False))


def _section(title: str, text: str | None) -> None:
    if text:
        say(f"{title}\n{indent(text.rstrip(), '    ')}\n")
