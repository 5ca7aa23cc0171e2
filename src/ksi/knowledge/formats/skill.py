"""Lessons as an Agent Skill."""

import json
import logging
import re
from collections.abc import Sequence
from pathlib import Path

from ksi.files.exported import GENERATOR
from ksi.files.outputs import exporting_folder, replacing
from ksi.knowledge.formats.markdown import body_of, entry_of, fitting
from ksi.knowledge.formats.sources import write_sources
from ksi.knowledge.limits import take
from ksi.knowledge.versions import ExportOptions, LessonVersion
from ksi.memory.records import Lesson
from ksi.text import counted

log = logging.getLogger(__name__)

SKILL_FILE = "SKILL.md"
_DESCRIPTION_CHARS = 1_024
_MORE = "references/more-lessons.md"
# In a SKILL.md, Claude Code fills in these arguments and runs these commands, even inside code.
_EXPANDED = re.compile(r"\$(?:\d|ARGUMENTS|\{CLAUDE_)|!`|```!")


def write_skill(version: LessonVersion, folder: Path, options: ExportOptions) -> str:
    """What does not fit goes into a reference file, which is read as it is, `$2` included."""
    lessons = version.cross_task_or_error()
    first = [
        each
        for each in fitting(version.lessons, options)
        if not _EXPANDED.search(f"{each.heading}\n{entry_of(each, options)}")
    ]
    description = json.dumps(_description(lessons), ensure_ascii=False)
    header = f'name: "{_skill_name(folder)}"\ndescription: {description}\nmetadata:\n  {GENERATOR}'
    files = {SKILL_FILE: [f"---\n{header}\n---", "# Lessons", body_of(first, "##", options)]}
    first_ids = {each.id for each in first}
    if rest := [each for each in lessons if each.id not in first_ids]:
        pointer = f"Also read [{_MORE}]({_MORE}), which holds {counted(len(rest), 'lesson')}."
        files[SKILL_FILE].append(pointer)
        files[_MORE] = [f"<!-- {GENERATOR} -->", "# More lessons", body_of(rest, "##", options)]
    with exporting_folder(folder, force=options.force, inputs=options.inputs) as staging:
        for name, blocks in files.items():
            with replacing(staging / name) as file:
                file.write("\n\n".join(blocks) + "\n")
        write_sources(staging / SKILL_FILE, lessons)
    return counted(len(lessons), "cross-task lesson")


def _skill_name(folder: Path) -> str:
    given = folder.resolve().name
    name = re.sub(r"[^a-z0-9]+", "-", given.lower())[:64].strip("-") or "ksi-lessons"
    if name != given:
        log.warning("agents expect a skill's folder to bear its name; rename it to %s", name)
    return name


def _description(lessons: Sequence[Lesson]) -> str:
    """Agents choose a skill by this. A case that some reader would trip over is left out whole."""
    opening = "Lessons learned from graded attempts at earlier tasks. Use for: "
    cases = dict.fromkeys(" ".join((each.applies_when or each.text).split()) for each in lessons)
    usable = [
        each
        for each in cases
        if each.isprintable()
        and not re.search(r"<[A-Za-z/!]|---|(?<!\S)@", each)  # A tag, a rule or a file's path.
        and not _EXPANDED.search(each)
    ]
    named = take(usable, _DESCRIPTION_CHARS - len(opening), lambda each: len(each) + 2)
    return opening + ("; ".join(named) or "work like those tasks")
