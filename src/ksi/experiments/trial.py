"""Trials: arms that differ only in what their agents are told, and that learn nothing.

`file_trial` measures an instruction file, a skill or lessons, and `lesson_trial` one lesson.
"""

import json
import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile
from pathlib import Path

from ksi.config.settings import ATTEMPTS, MODEL, GenerationConfig, declared_options
from ksi.errors import InputError
from ksi.experiments.compare import Design, Flags, TaskLoader, spends_of, with_name_and_store
from ksi.files.inputs import read_text
from ksi.files.outputs import replacing
from ksi.knowledge.formats import is_folder_or_bundle, read_lessons, sources_of
from ksi.knowledge.formats.bundle import bundle_document
from ksi.knowledge.formats.skill import SKILL_FILE
from ksi.knowledge.privacy import task_hash
from ksi.knowledge.versions import current_lessons
from ksi.memory.records import Lesson
from ksi.memory.store import Experiment, candidate_names
from ksi.memory.tasks import StoredTask
from ksi.models import TaskSpec
from ksi.orchestrator.lifecycle import open_run
from ksi.orchestrator.options import complete, plugin_options
from ksi.orchestrator.setup.stored_settings import stored_flags
from ksi.orchestrator.setup.tasks import describe_tasks
from ksi.report.compare.arms import TRIALS_STORE, WITH, Arms
from ksi.tasks.selection import HOLDOUT_KEY
from ksi.text import counted, digest

log = logging.getLogger(__name__)

NAME = "trial"
WITHOUT, OTHER = "without", "other"
MAX_BYTES = 500_000
_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(?=[\w-]+:).*?^---[ \t]*$", re.S | re.M)

# Each run is one generation, in which nothing is learned.
_ONE_TRY: Flags = {
    "generations": 1,
    "improvement_strategy": "knowledge",
    "per_task_forum_rounds": 0,
    "cross_task_forum_rounds": 0,
    "distill_enabled": False,
}
# With the flags of the model, of attempts and of plugins, these describe an experiment's attempts.
_OF_AN_ATTEMPT = (
    *("plugin", "task_source", "tasks_path", "evals_path", "evaluator", "solved_threshold", "by"),
    *("skip_task_check", "price", "max_attempt_cost_usd", "instructions", "require_vector"),
    *("memory_tokens", "memory_as_served", "cross_task_distill_target_conditioning"),
    *("prompts_dir", "transfer_memo", "verbatim_examples"),
)


@dataclass(frozen=True)
class Subject:
    """An agent gets all of `text`. Without one, `path` holds lessons, which are chosen by task."""

    path: Path
    text: str | None

    @property
    def settings(self) -> Flags:
        """Those of a run whose agents are given this."""
        if self.text is None:
            return {"seed_bundle_path": self.path, "memory_as_served": True}
        return {"instructions": self.text}


def read_subject(given: Path) -> Subject:
    path = given.expanduser().resolve()
    if is_folder_or_bundle(path):
        if not read_lessons(path).lessons.lessons:
            raise InputError(f"{given} holds no lessons, and no {SKILL_FILE}")
        return Subject(path, None)
    if not path.is_dir():
        return Subject(path, _text_of(path))
    if any(each != path / SKILL_FILE for each in path.rglob("*") if each.is_file()):
        log.warning("of the skill %s, agents are given only %s", given, SKILL_FILE)
    return Subject(path, _text_of(path / SKILL_FILE))


def file_trial(
    subjects: Sequence[Subject], flags: Flags, seeds: int, load_tasks: TaskLoader, *, sections: bool
) -> Design:
    """The first of the `subjects` against the second, or against nothing.

    With `sections`, a further arm leaves out each of the first one's sections.
    """
    first, *others = subjects
    if others and first.settings == others[0].settings:
        raise InputError(f"{first.path} and {others[0].path} say the same")
    rival, settings = (OTHER, others[0].settings) if others else (WITHOUT, {})
    arms = {WITH: first.settings, rival: settings}
    for heading, text in _without_each_section(first).items() if sections else ():
        words = re.findall(r"[a-z\d]+", heading.lower())[:5]
        arms["-".join([WITHOUT, *words])] = {"instructions": text}

    def tasks_for(config: GenerationConfig) -> list[TaskSpec]:
        return [_without_subjects(task, subjects) for task in load_tasks(config)]

    usual = {"experiment_name": NAME, "knowledge_db_path": TRIALS_STORE}
    config = complete(GenerationConfig.from_flags(usual | flags | _ONE_TRY))
    sources = {each for subject in subjects for each in sources_of(subject.path)}
    design = Design(config, arms, seeds, tasks_for)
    return with_name_and_store(_holding_out_unread_tasks(design, sources))


def lesson_trial(
    experiment: Experiment, lesson: Lesson, tasks: Sequence[StoredTask], flags: Flags, seeds: int
) -> Design:
    """The experiment's active lessons with `lesson` and without it, attempted as its tasks were.

    `flags` are the trial's own caps and `resume`. The runs have a store apart, so that the
    experiment stays the latest in its folder.
    """
    original = experiment.database.path.absolute()
    store = original.with_name(f"{original.stem}_lesson_tests") / "store.sqlite"
    name = f"{experiment.name}-{lesson.id}"
    if flags.get("resume"):
        name = [name, *takewhile(lambda each: spends_of(store, each), candidate_names(name))][-1]
    holdouts = [task.id for task in tasks if task.holdout]
    own = {
        "holdout_task_ids": holdouts if len(holdouts) < len(tasks) else [],
        "experiment_name": name,
        "knowledge_db_path": store,
    }
    config = complete(
        GenerationConfig.from_flags(_attempt_flags(experiment) | _ONE_TRY | own | flags)
    )
    specs = [experiment.tasks.spec(task.id) for task in tasks]
    design = with_name_and_store(Design(config, {WITH: {}}, seeds, lambda config: specs))
    return replace(design, arms=_lesson_arms(experiment, lesson, design.config))


def tasks_to_try(experiment: Experiment, lesson: Lesson, ids: Sequence[str]) -> list[StoredTask]:
    """The tasks that can be shown the lesson, or those of them that `ids` names."""
    tasks = {
        task.id: task
        for task in experiment.tasks.by_id.values()
        if lesson.task_id in (None, task.id) and not (lesson.task_id and task.holdout)
    }
    if not tasks:
        raise InputError(f"no training task of {experiment.name!r} can be shown {lesson.id}")
    if others := [each for each in ids if each not in tasks]:
        raise InputError(f"--task-ids: {others[0]!r} is not a task that can be shown {lesson.id}")
    return [tasks[each] for each in dict.fromkeys(ids or tasks)]


def attempts_shown(arms: Arms, lesson_id: str) -> int:
    return sum(lesson_id in ids for each in arms[WITH] for ids in each.lessons.shown().values())


def _holding_out_unread_tasks(design: Design, sources: Collection[str]) -> Design:
    """A task that the lessons were learned from is no hold-out, so the verdict is on the others."""
    if not sources:
        return design
    config = design.config
    apart = replace(config, knowledge_db_path=None, resume=False)
    with open_run(apart, design.tasks_for(config), read_only=True, with_agent=False) as run:
        tasks = describe_tasks(run.selection, run.config, run.blobs)
    unread = [task for task in tasks if task_hash(task.visible_text) not in sources]
    if len(unread) == len(tasks):
        return design
    if not unread:
        raise InputError(
            "the lessons were learned from every one of these tasks, so a trial on them would "
            "show nothing. Give it tasks that the run did not train on, such as its hold-outs"
        )
    held_out = dict.fromkeys(task.id for task in [it for it in unread if it.holdout] or unread)
    log.info(
        "the lessons were learned from %d of the tasks; the verdict is on %s that they were not",
        *(len(tasks) - len(unread), counted(len(held_out), "task")),
    )
    chosen = replace(
        config,
        task_ids=[task.id for task in tasks if task.id not in held_out],
        holdout_task_ids=list(held_out),
        holdout_fraction=0.0,
        task_ids_file=None,
        task_map_path=None,
        holdout_task_ids_file=None,
        max_tasks=None,
    )

    def tasks_for(config: GenerationConfig) -> list[TaskSpec]:
        unmarked = {HOLDOUT_KEY: False}
        return [replace(it, metadata=it.metadata | unmarked) for it in design.tasks_for(config)]

    return replace(design, config=chosen, tasks_for=tasks_for)


def _attempt_flags(experiment: Experiment) -> Flags:
    grouped = (it.name for _, group, it in declared_options() if group in (MODEL, ATTEMPTS))
    wanted = {*_OF_AN_ATTEMPT, *grouped, *plugin_options()}
    return {name: value for name, value in stored_flags(experiment).items() if name in wanted}


def _lesson_arms(
    experiment: Experiment, lesson: Lesson, config: GenerationConfig
) -> dict[str, Flags]:
    """Each arm's lessons go in a bundle beside the store, which a resumed trial reads again."""
    with_it = [it for it in experiment.lessons.latest().values() if it.active or it == lesson]
    without_it = [each for each in with_it if each != lesson]
    served = current_lessons(experiment)
    presentation = {"most_lessons": served.most_lessons, "lesson_form": served.form}
    store, prefix = Path(str(config.knowledge_db_path)), digest(config.experiment_name)[:12]
    arms = {}
    for arm, lessons in {WITH: with_it, WITHOUT: without_it}.items():
        path = store.with_name(f"{prefix}.{arm}.json")
        if not config.resume:
            with replacing(path, private=True) as file:
                json.dump(bundle_document(lessons), file)
        arms[arm] = {"seed_bundle_path": path, "seed_per_task_bundles_path": path, **presentation}
    return arms


def _without_subjects(task: TaskSpec, subjects: Sequence[Subject]) -> TaskSpec:
    """A file on trial is none of the starting files, where every arm could read it."""
    folder = task.metadata.get("repo_path")
    paths = [it.path for it in subjects if folder and Path(folder).resolve() in it.path.parents]
    if not paths:
        return task
    left_out = [*task.metadata.get("repo_left_out", ()), *map(str, paths)]
    return replace(task, metadata={**task.metadata, "repo_left_out": left_out})


def _without_each_section(subject: Subject) -> dict[str, str]:
    """By heading, the text less that section. The highest level with two headings divides it."""
    from markdown_it import MarkdownIt

    if subject.text is None:
        raise InputError("--sections needs a file with headings. For one lesson: ksi lessons test")
    lines = subject.text.split("\n")
    headings = [
        (opening.tag, opening.map[0], title.content)
        for opening, title in pairwise(MarkdownIt().parse(subject.text))
        if opening.type == "heading_open" and opening.map and not opening.level
    ]
    tags = [tag for tag, _, _ in headings]
    level = min((tag for tag in tags if tags.count(tag) > 1), default=None)
    if level is None:
        raise InputError(f"--sections: {subject.path} has no two headings of one level")
    dividers = [*(each for each in headings if each[0] <= level), ("", len(lines), "")]
    sections = [
        (title, at, end) for (tag, at, title), (_, end, _) in pairwise(dividers) if tag == level
    ]
    return {
        f"{number} {title}": "\n".join(lines[:start] + lines[end:]).strip()
        for number, (title, start, end) in enumerate(sections, 1)
    }


def _text_of(path: Path) -> str:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
    text = _FRONT_MATTER.sub("", read_text(path)).strip()
    if not text:
        raise InputError(f"{path} is empty, so there is nothing to try")
    return text
