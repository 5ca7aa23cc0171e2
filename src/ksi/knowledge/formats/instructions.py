"""Lessons as a marked section in a file of the user's, such as AGENTS.md."""

import logging
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ksi.errors import InputError
from ksi.files.exported import BEGIN, END, checksum, kind_of, markers_in
from ksi.files.inputs import read_bytes
from ksi.files.outputs import replacing
from ksi.knowledge.formats.markdown import (
    FORMATTED,
    UNFORMATTED,
    body_of,
    fitting,
    left_out_text,
    without_formatting,
)
from ksi.knowledge.formats.sources import write_sources
from ksi.knowledge.lesson_set import HEADING
from ksi.knowledge.versions import ExportOptions, LessonVersion
from ksi.text import counted

log = logging.getLogger(__name__)

_CHECKSUM = re.compile(r"<!-- ksi:checksum (\w+) -->")
_NOT_PROSE = (".csv", ".env", ".json", ".jsonl", ".py", ".sh", ".toml", ".yaml", ".yml")
_CODEX_READS_BYTES = 32 * 1024
_CLAUDE_FILES = ("CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md")
# By the end of a file's name: who reads it, the line that has it loaded, and others that can.
_RULE_FILES = {
    ".mdc": ("Cursor", "alwaysApply: true", r"alwaysApply: *true|(?:globs|description): *\S"),
    ".instructions.md": ("Copilot", 'applyTo: "**"', r"applyTo: *\S"),
}


def write_section(version: LessonVersion, path: Path, options: ExportOptions) -> str:
    lessons = version.cross_task_or_error()
    document = Document.read(path, force=options.force)
    kept = fitting(version.lessons, options)
    document.write(f"{HEADING}\n\n{body_of(kept, '###', options)}")
    write_sources(path, kept)
    kept_ids = {each.id for each in kept}
    left_out = [each for each in lessons if each.id not in kept_ids]
    return counted(len(kept), "cross-task lesson") + left_out_text(left_out, "for lack of room")


@dataclass(frozen=True)
class Document:
    """A file around its section. Every byte of `before` and `after` stays as it is."""

    path: Path
    before: str
    after: str
    newline: str

    @classmethod
    def read(cls, path: Path, *, force: bool) -> "Document":
        """Raises if the section's place is unclear or, unless `force`, if somebody edited it."""
        text = (path.exists() and _prose_of(path)) or _opening_of_new(path)
        newline = next((each for each in ("\r\n", "\n", "\r") if each in text), "\n")
        if not (span := _section_span(text, path)):
            gap = newline if text.endswith(("\n", "\r")) else newline * 2
            return cls(path, text and text + gap, newline, newline)
        start, end = span
        section = re.sub(r"\r\n?", "\n", text[start + len(BEGIN) : end - len(END)])
        recorded, body = _CHECKSUM.findall(section), _CHECKSUM.sub("", section)
        if (
            not force
            and body.strip()
            and recorded not in ([_checksum(body)], [_old_checksum(body)])
        ):
            raise InputError(
                f"{path}: the text between KSI's markers is not as KSI wrote it. "
                "Move your changes outside the markers, or replace them with --force"
            )
        return cls(path, text[:start], text[end:], newline)

    def write(self, body: str) -> None:
        body = f"{UNFORMATTED}\n\n{body}\n\n{FORMATTED}"
        blocks = [f"{BEGIN}\n<!-- ksi:checksum {_checksum(body)} -->", body, END]
        head = self.before + "\n\n".join(filter(None, blocks)).replace("\n", self.newline)
        if _section_span(head + self.after, self.path) != (len(self.before), len(head)):
            raise InputError(f"{self.path} ends inside a code fence; close it, and export again")
        with replacing(self.path) as file:
            file.write(head + self.after)
        for reason in _reasons_not_to_load(self.path.absolute(), head):
            log.warning("%s", reason)


def _prose_of(path: Path) -> str:
    content = read_bytes(path)
    if path.suffix.lower() in _NOT_PROSE or kind_of(content):
        raise InputError(f"{path} is not a file of instructions; choose another path")
    try:
        text = content.decode()
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8, so it was left as it is")
    return text


def _section_span(text: str, path: Path) -> tuple[int, int] | None:
    markers = [each for each in markers_in(text) if not each.fenced]
    real = [each for each in markers if not each.indented]
    if [each.text for each in real] == [BEGIN, END]:
        return real[0].start, real[1].end
    if any(each.indented for each in markers):
        raise InputError(
            f"{path}: KSI's markers are indented. Remove the indent, or put an example of them "
            "in a code fence"
        )
    if markers:
        raise InputError(f"{path}: expected one line {BEGIN} and then one line {END}, or neither")
    return None


def _checksum(body: str) -> str:
    return checksum(without_formatting(body).encode(errors="replace"))


def _old_checksum(body: str) -> str:
    """That of a section that an earlier release wrote."""
    return checksum(" ".join(body.split()).encode(errors="replace"))


def _opening_of_new(path: Path) -> str:
    lines = (line for end, (_, line, _) in _RULE_FILES.items() if path.name.endswith(end))
    return "".join(f"---\n{line}\n---\n" for line in lines)


def _reasons_not_to_load(path: Path, head: str) -> Iterator[str]:
    """Why an agent would miss the section, which ends where `head` does."""
    front_matter = head.split("---")[1] if head.lstrip("\ufeff").startswith("---") else ""
    for end, (agent, line, loading) in _RULE_FILES.items():
        if path.name.endswith(end) and not re.search(loading, front_matter):
            yield f"{agent} does not load {path} by itself; put `{line}` into its front matter"
    if (path.suffix == ".mdc") != ("/.cursor/rules/" in path.as_posix()):
        yield f"Cursor loads the .mdc files in .cursor/rules, and {path} is not one of those"
    if path.name != "AGENTS.md":
        return
    if len(head.encode(errors="replace")) > _CODEX_READS_BYTES:
        yield (
            f"Codex reads only the first 32 KiB of {path}, and the lessons end after that; "
            "move KSI's section up, or shorten the file"
        )
    override = path.with_name("AGENTS.override.md")
    if override.is_file() and override.stat().st_size and not _leads_to(override, path):
        yield f"Codex reads {override} instead of {path}; export into that file too"
    others = [folder / name for folder in path.parents for name in _CLAUDE_FILES]
    others = [e for e in others if e != Path.home() / ".claude/CLAUDE.md" and e.is_file()]
    if others and not any(_leads_to(each, path, imports=True) for each in others):
        line = f"@{os.path.relpath(path, others[0].parent)}"
        yield f"Claude Code reads {others[0]} instead of {path}; add the line {line} to it"


def _leads_to(other: Path, path: Path, *, imports: bool = False) -> bool:
    """Whether reading `other` gives an agent the lessons of `path`."""
    text = other.read_text("utf-8", errors="replace") if os.access(other, os.R_OK) else ""
    names = re.findall(r"(?<!\S)@(\S+\.md)", text) if imports else []
    targets = [other, *(other.parent / each for each in names)]
    has_section = other.parent == path.parent and BEGIN in text
    return has_section or any(each.resolve() == path.resolve() for each in targets)
