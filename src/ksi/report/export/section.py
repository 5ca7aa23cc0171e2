"""KSI's marked section in a file of the user's, such as AGENTS.md."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

from ksi.errors import InputError
from ksi.files.exported import BEGIN, END, checksum, kind_of, markers_in
from ksi.files.inputs import read_bytes
from ksi.files.outputs import replacing

log = logging.getLogger(__name__)

_CHECKSUM = re.compile(r"<!-- ksi:checksum (\w+) -->")
_NOT_PROSE = (".csv", ".env", ".json", ".jsonl", ".py", ".sh", ".toml", ".yaml", ".yml")
_CODEX_READS_BYTES = 32 * 1024


@dataclass(frozen=True)
class Document:
    """A file around its section. Every byte of `before` and `after` stays as it is."""

    path: Path
    before: str
    section: str
    after: str
    newline: str

    @classmethod
    def read(cls, path: Path, *, force: bool) -> "Document":
        """Raises if the section's place is unclear or, unless `force`, if somebody edited it."""
        text = _prose_of(path) if path.exists() else ""
        newline = next((each for each in ("\r\n", "\n", "\r") if each in text), "\n")
        if not (span := _section_span(text, path)):
            gap = newline if text.endswith(("\n", "\r")) else newline * 2
            return cls(path, text and text + gap, "", newline, newline)
        start, end = span
        section = re.sub(r"\r\n?", "\n", text[start + len(BEGIN) : end - len(END)])
        recorded, body = _CHECKSUM.findall(section), _CHECKSUM.sub("", section)
        if not force and body.strip() and recorded != [_checksum(body)]:
            raise InputError(
                f"{path}: the text between KSI's markers is not as KSI wrote it. "
                "Move your changes outside the markers, or replace them with --force"
            )
        return cls(path, text[:start], body, text[end:], newline)

    def write(self, body: str) -> None:
        blocks = [f"{BEGIN}\n<!-- ksi:checksum {_checksum(body)} -->", body, END]
        head = self.before + "\n\n".join(filter(None, blocks)).replace("\n", self.newline)
        if _section_span(head + self.after, self.path) != (len(self.before), len(head)):
            raise InputError(f"{self.path} ends inside a code fence; close it, and export again")
        with replacing(self.path) as file:
            file.write(head + self.after)
        _warn_if_unread(self.path, len(head.encode(errors="replace")))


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
    """White space does not count, since formatters change it."""
    return checksum(" ".join(body.split()).encode(errors="replace"))


def _warn_if_unread(path: Path, section_end: int) -> None:
    if path.name != "AGENTS.md":
        return
    if section_end > _CODEX_READS_BYTES:
        log.warning(
            "Codex reads only the first 32 KiB of %s, and the lessons end after that; "
            "move KSI's section up, or shorten the file",
            path,
        )
    for other in (path.with_name("CLAUDE.md"), path.parent / ".claude" / "CLAUDE.md"):
        if not other.is_file() or other.samefile(path):
            continue
        if not re.search(rb"@\S*AGENTS\.md|ksi:lessons:begin", other.read_bytes()):
            log.warning(
                "Claude Code reads %s instead of %s; add the line @%s to it",
                *(other, path, "AGENTS.md" if other.parent == path.parent else "../AGENTS.md"),
            )
