"""Lessons that no model wrote: a user's own changes, and what `ksi mine` observed.

A change holds from the next attempt on.
"""

import shlex
from collections.abc import Mapping

from ksi.errors import InputError
from ksi.files.inputs import suggest
from ksi.knowledge.operations import lesson_id
from ksi.knowledge.versions import WRITTEN, lessons_given_in
from ksi.memory.records import Lesson
from ksi.memory.steps import seed_package_key
from ksi.memory.store import Experiment


def add_lesson(experiment: Experiment, text: str, **details: str | None) -> Lesson:
    """The lesson is pinned, so the distiller neither rewrites nor retires it."""
    given = {key: value for key, value in details.items() if value}
    task_id, tasks = given.get("task_id"), experiment.tasks.by_id
    if not text.strip():
        raise InputError("a lesson needs some text")
    if task_id and task_id not in tasks:
        raise InputError(f"{experiment.name} has no task {task_id!r}{suggest(task_id, tasks)}")
    if task_id and tasks[task_id].holdout:
        raise InputError(f"{task_id} is a hold-out task, which never gets lessons of its own")
    fields = {"id": lesson_id("user", task_id, text.strip()), "text": text.strip(), **given}
    return _commit(experiment, Lesson.model_validate({**fields, "pinned": True}), "added by you")


def commands_lesson(commands: Mapping[str, str], generation: int) -> Lesson:
    """The lesson that lists a repository's commands, which are given by their purpose."""
    lines = (f"- {purpose}: `{command}`" for purpose, command in commands.items())
    return Lesson(
        id=lesson_id("commands", None, ""),
        text="\n".join(["Run these commands from the top folder:", *lines]),
        kind="checks",
        confidence="high",
        pinned=True,
        always=True,
        generation=generation,
        reason="seen to work when the tasks were made",
        heading="Commands",
        commands=tuple(commands.values()),
    )


def companions_lesson(companions: Mapping[str, str], generation: int) -> Lesson:
    """The lesson that names what real fixes change besides code, which no test would grade."""
    paths = " and ".join(f"`{path}`" for path in companions)
    counts = " and ".join(companions.values())
    return Lesson(
        id=lesson_id("companions", None, ""),
        text=f"Fixes and features usually update {paths} in the same commit.",
        kind="confirmed_constraints",
        confidence="medium",
        pinned=True,
        always=True,
        generation=generation,
        reason=f"seen in {counts} recent commits that changed code and tests",
        heading="Conventions",
        # Named as files, they would be read by a model again after every commit.
        commands=tuple(f"test -e {shlex.quote(path)}" for path in companions),
    )


def retire_lesson(experiment: Experiment, lesson: Lesson, reason: str = "") -> Lesson:
    if not lesson.active:
        raise InputError(f"{lesson.id} is retired already")
    retired = lesson.model_copy(update={"active": False, "operation": "retire"})
    return _commit(experiment, retired, reason or "retired by you")


def set_aside_measurement(experiment: Experiment, generation: int, version: str) -> None:
    """Have the final lessons measured again, if they were changed since their measurement began."""
    given = {each.lessons_version for each in experiment.attempts.begun(generation).values()}
    named = {each or lessons_given_in(experiment, generation).version for each in given}
    if named - {version, version + WRITTEN}:
        with experiment.database.transaction():
            experiment.attempts.set_aside(generation)
            _forget_unused_seeds(experiment, generation)


def _commit(experiment: Experiment, lesson: Lesson, reason: str) -> Lesson:
    with experiment.locked(), experiment.database.transaction():
        finished = experiment.finished_generations
        version = lesson.model_copy(update={"generation": finished, "reason": reason})
        key = f"user/{lesson.id}/{len(experiment.lessons.history(lesson.id))}"
        (stored,) = experiment.lessons.commit(key, [version])
        _forget_unused_seeds(experiment, finished + 1)
    return stored


def _forget_unused_seeds(experiment: Experiment, generation: int) -> None:
    """A stopped generation has chosen its lessons already. Attempts that began keep theirs."""
    begun = experiment.attempts.begun(generation)
    for task in experiment.tasks.by_id.values():
        if task.id not in begun:
            experiment.lessons.forget_shown(generation, task.id)
            experiment.steps.delete(seed_package_key(generation, task.agent_id))
