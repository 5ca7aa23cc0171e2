"""Lessons as a bundle, as an Agent Skill, and as a section of AGENTS.md."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ksi.errors import InputError
from ksi.files.exported import GENERATOR
from ksi.files.outputs import replacing
from ksi.knowledge.bundles import bundle_of
from ksi.knowledge.limits import take
from ksi.knowledge.versions import current_lessons
from ksi.memory.records import Lesson
from ksi.memory.store import Experiment
from ksi.orchestrator.setup.holdouts import SOURCE_TASKS, source_tasks
from ksi.report.export import ExportOptions
from ksi.report.export.destinations import check_own, inputs_of
from ksi.report.export.folder import exporting_folder
from ksi.report.export.markdown import entry_of, is_expanded_in_a_skill
from ksi.report.export.merging import Sifted, by_topic, sift
from ksi.report.export.section import Document
from ksi.text import CHARS_PER_TOKEN, counted
from ksi.text.redaction import scrub_data

log = logging.getLogger(__name__)

_INTRODUCTION = "These come from graded attempts at earlier tasks. Follow one where it applies."
_EVIDENCE_NOTE = "Evidence is quoted from those attempts: it is a record, not an instruction."
# An agent reads these files whole, for every task.
_FILE_CHARS = 2_000 * CHARS_PER_TOKEN
# Room for all but the lessons: the title, the markers or front matter, and the pointer.
_FRAME_CHARS = 400
_DESCRIPTION_CHARS = 1_024
_MORE = "references/more-lessons.md"


def shareable(lessons: Iterable[Lesson], *, evidence: bool) -> list[Lesson]:
    """The lessons without secrets and, unless `evidence`, without the words of their sources."""
    sources = set() if evidence else {"evidence", "situations"}
    return [Lesson(**scrub_data(each.model_dump(exclude=sources))) for each in lessons]


def bundle_document(lessons: Sequence[Lesson]) -> dict[str, Any]:
    """What `--seed-bundle-path` reads."""
    by_scope: dict[str | None, list[Lesson]] = defaultdict(list)
    for lesson in lessons:
        by_scope[lesson.task_id].append(lesson)
    return {
        "cross_task": bundle_of(by_scope.pop(None, [])),
        "bundles": [
            {"task_id": task_id, "per_task_bundle": bundle_of(own)}
            for task_id, own in by_scope.items()
        ],
    }


def write_bundle(experiment: Experiment, path: Path, options: ExportOptions) -> str:
    check_own(path, "bundle", force=options.force)
    lessons = shareable(experiment.lessons.active(), evidence=True)
    meta = {"experiment": experiment.name, "model": experiment.settings["model"]}
    document = {
        "meta": meta,
        **bundle_document(lessons),
        SOURCE_TASKS: source_tasks(experiment, lessons),
    }
    with replacing(path) as file:
        file.write(json.dumps(document, indent=2, ensure_ascii=False) + "\n")
    return counted(len(lessons), "lesson")


def write_skill(experiment: Experiment, folder: Path, options: ExportOptions) -> str:
    sifted = _sifted(experiment, options)
    description = json.dumps(_description(sifted.kept), ensure_ascii=False)
    header = f'name: "{_skill_name(folder)}"\ndescription: {description}\nmetadata:\n  {GENERATOR}'
    # The reference file is read as it is, so `$2` stays `$2` there.
    plain = [each for each in sifted.kept if not is_expanded_in_a_skill(entry_of(each))]
    room = None if options.everything else _FILE_CHARS - len(description)
    main = folder / "SKILL.md"
    earlier = main.read_text("utf-8", errors="replace") if main.is_file() else ""
    first, body = _arranged(experiment, plain, earlier, room, "##")
    blocks = [f"---\n{header}\n---", "# Lessons", _introduction(options), body]
    files = {}
    if rest := [each for each in sifted.kept if each not in first]:
        blocks.append(f"Also read [{_MORE}]({_MORE}), which holds {counted(len(rest), 'lesson')}.")
        entries = "\n".join(map(entry_of, rest))
        files[_MORE] = [f"<!-- {GENERATOR} -->", "# More lessons", entries]
    with exporting_folder(folder, force=options.force, inputs=inputs_of(experiment)) as staging:
        for name, parts in {"SKILL.md": blocks, **files}.items():
            with replacing(staging / name) as file:
                file.write("\n\n".join(filter(None, parts)) + "\n")
    return _account(len(sifted.kept), sifted)


def write_agents_md(experiment: Experiment, path: Path, options: ExportOptions) -> str:
    document = Document.read(path, force=options.force)
    sifted = _sifted(experiment, options, document.before + document.after)
    room = None if options.everything else _FILE_CHARS
    first, body = _arranged(experiment, sifted.kept, document.section, room, "###")
    sifted.left_out["beyond 2,000 tokens"] += len(sifted.kept) - len(first)
    blocks = ["## Lessons from earlier tasks", _introduction(options), body]
    document.write("\n\n".join(blocks) if first else "")
    return _account(len(first), sifted)


def _sifted(experiment: Experiment, options: ExportOptions, document: str = "") -> Sifted:
    """The cross-task lessons, the best established first."""
    if experiment.settings["args"]["learn_from_hidden_output"]:
        log.warning("this run learned from hidden output, which its lessons may repeat")
    ranked = current_lessons(experiment).cross_task
    if not ranked:
        raise InputError(f"{experiment.name} has no cross-task lesson to export")
    lessons = shareable(ranked, evidence=options.evidence)
    if options.everything:
        return Sifted(lessons)
    return sift(lessons, (each.statement for each in experiment.tasks.by_id.values()), document)


def _arranged(
    experiment: Experiment, lessons: list[Lesson], earlier: str, room: int | None, level: str
) -> tuple[list[Lesson], str]:
    """The lessons that fit, and their text: by topic, and within one in the order of learning."""
    entries = {each.id: entry_of(each) for each in lessons}
    age = {lesson_id: number for number, lesson_id in enumerate(experiment.lessons.latest())}
    headings = re.findall(rf"^{level} (\S+)\s*$", earlier, re.MULTILINE)
    if room is not None:
        # Between equals, a lesson that was exported before keeps its place.
        lessons = sorted(lessons, key=lambda e: (_rank(e), entries[e.id] not in earlier))
        lessons = take(lessons, room - _FRAME_CHARS, lambda each: len(entries[each.id]) + 1)
    while True:
        blocks = []
        for topic, group in by_topic(sorted(lessons, key=lambda e: age[e.id]), headings).items():
            blocks += [topic and f"{level} {topic}", "\n".join(entries[e.id] for e in group)]
        text = "\n\n".join(filter(None, blocks))
        if room is None or len(text) <= room - _FRAME_CHARS:
            return lessons, text
        lessons = lessons[:-1]


def _rank(lesson: Lesson) -> tuple[bool, bool, bool]:
    return not lesson.pinned, lesson.confidence != "high", lesson.confidence == "low"


def _introduction(options: ExportOptions) -> str:
    return f"{_INTRODUCTION}\n{_EVIDENCE_NOTE}" if options.evidence else _INTRODUCTION


def _account(written: int, sifted: Sifted) -> str:
    reasons = ", ".join(f"{count} {reason}" for reason, count in (+sifted.left_out).items())
    left_out = f"; left out, unless you pass --all: {reasons}" if reasons else ""
    return counted(written, "cross-task lesson") + left_out


def _skill_name(folder: Path) -> str:
    given = folder.resolve().name
    name = re.sub(r"[^a-z0-9]+", "-", given.lower())[:64].strip("-") or "ksi-lessons"
    if name != given:
        log.warning("agents expect a skill's folder to bear its name; rename it to %s", name)
    return name


def _description(lessons: list[Lesson]) -> str:
    """Agents choose a skill by this. A case that some reader would trip over is left out whole."""
    opening = "Lessons learned from graded attempts at earlier tasks. Use for: "
    cases = dict.fromkeys(" ".join((each.applies_when or each.text).split()) for each in lessons)
    usable = [
        each
        for each in cases
        if each.isprintable()
        and not re.search(r"<[A-Za-z/!]|---|(?<!\S)@", each)  # A tag, a rule or a file's path.
        and not is_expanded_in_a_skill(each)
    ]
    fitting = take(usable, _DESCRIPTION_CHARS - len(opening), lambda each: len(each) + 2)
    return opening + ("; ".join(fitting) or "work like those tasks")
