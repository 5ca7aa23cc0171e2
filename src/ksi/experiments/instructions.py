"""Reads what a trial measures: an instruction file, a skill, or lessons."""

import logging
import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from ksi.errors import InputError
from ksi.files.inputs import read_text
from ksi.knowledge.bundles import read_bundle

log = logging.getLogger(__name__)

MAX_BYTES = 500_000
_SKILL = "SKILL.md"
_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(?=[\w-]+:).*?^---[ \t]*$", re.S | re.M)


@dataclass(frozen=True)
class Subject:
    """An agent gets all of `text`. Without one, `path` holds lessons, which are chosen by task."""

    path: Path
    text: str | None

    @property
    def settings(self) -> dict[str, Any]:
        """Those of a run whose agents are given this."""
        if self.text is None:
            return {"seed_bundle_path": self.path, "memory_as_served": True}
        return {"instructions": self.text}


def read_subject(given: Path) -> Subject:
    path = given.expanduser().resolve()
    if (path / _SKILL).is_file():
        if any(each != path / _SKILL for each in path.rglob("*") if each.is_file()):
            log.warning("of the skill %s, agents are given only %s", given, _SKILL)
        return Subject(path, _text_of(path / _SKILL))
    if not (path.is_dir() or path.suffix.lower() == ".json"):
        return Subject(path, _text_of(path))
    if not any(lesson.active for lesson in read_bundle(path)):
        raise InputError(f"{given} holds no lessons, and no {_SKILL}")
    return Subject(path, None)


def without_each_section(subject: Subject) -> dict[str, str]:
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
    text = _FRONT_MATTER.sub("", re.sub(r"\r\n?", "\n", read_text(path))).strip()
    if not text:
        raise InputError(f"{path} is empty, so there is nothing to try")
    return text
