"""One lesson as a Markdown file with front matter.

A value on one line is taken as it stands, so `3.10`, `no` and `channel #ops` stay text. Quoted
values, lists in brackets and values of several lines are YAML.
"""

import json
import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

from ksi.errors import InputError
from ksi.files.exported import GENERATOR
from ksi.files.inputs import decode_text, normalize_key, validated
from ksi.knowledge.formats.markdown import FORMATTED, UNFORMATTED
from ksi.memory.records import Lesson

_TEXTS = ("id", "applies_when", "does_not_apply_when", "step", "heading")
_CHOICES = ("kind", "confidence", "pinned", "always")
_LISTS = ("files", "commands")
EDITABLE = (*_TEXTS, *_CHOICES, *_LISTS)
_KEYS = (*EDITABLE, "situations", "evidence", "generator")
_DEFAULTS = {key: Lesson.model_fields[key].default for key in EDITABLE}

_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_CONFLICT = re.compile(r"^<{7} .*?^>{7} ", re.DOTALL | re.MULTILINE)
_NEEDS_NO_QUOTES = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)[A-Za-z][\w ,.()/'-]*")
_MAX_FILE_BYTES = 50_000


class Entry(NamedTuple):
    """A key of the front matter, with its lines as they were written."""

    key: str
    lines: list[str]


def parse_lesson(content: bytes, where: str, default_id: str) -> Lesson:
    entries, text = parse_document(content, where)
    text = text.removeprefix(UNFORMATTED).replace(f"\n{FORMATTED}", "").strip()
    given = {normalize_key(each.key): each for each in entries}
    for key in given.keys() - _KEYS:
        if near := get_close_matches(key, _KEYS, n=1, cutoff=0.8):
            raise InputError(f"{where}: unknown key {given[key].key!r}; did you mean {near[0]!r}?")
    fields: dict[str, Any] = {"id": default_id, "text": text, "operation": "import"}
    for key in given.keys() & _KEYS:
        if not (values := values_of(given[key], where)):
            continue
        if key in _TEXTS:
            fields[key] = "; ".join(values)
        elif key in _CHOICES:
            fields[key] = normalize_key(" ".join(values).partition(" #")[0])
        else:
            fields[key] = [{"quote": each} for each in values] if key == "evidence" else values
    return validated(Lesson, fields, where)


def added_lines(content: bytes, where: str) -> list[str]:
    """The lines of the keys that people added to the front matter, such as an owner."""
    entries, _ = parse_document(content, where)
    return [line for each in entries if normalize_key(each.key) not in _KEYS for line in each.lines]


def lesson_document(lesson: Lesson, added: Sequence[str] = ()) -> str:
    """Write a lesson's file. It has only the keys that differ from their defaults."""
    fields = {key: value for key in EDITABLE if (value := getattr(lesson, key)) != _DEFAULTS[key]}
    fields |= {"evidence": lesson.quotes} if lesson.evidence else {}
    has_code = "```" in lesson.text or "~~~" in lesson.text
    return document(
        fields, f"{UNFORMATTED}\n\n{lesson.text}\n\n{FORMATTED}" if has_code else lesson.text, added
    )


def document(fields: Mapping[str, Any], text: str = "", added: Sequence[str] = ()) -> str:
    lines = ["---", GENERATOR]
    for key, value in fields.items():
        if isinstance(value, list | tuple):
            lines += [f"{key}:", *(f"  - {_scalar(each)}" for each in value)]
        else:
            lines.append(f"{key}: {_scalar(value)}")
    return "\n".join([*lines, *added, "---", *filter(None, [text])]) + "\n"


def file_name(lesson: Lesson) -> str:
    words = re.findall(r"[a-z0-9]+", lesson.text[:200].lower())[:6]
    return "-".join([*words, lesson.id[1:7]])[-60:].lstrip("-") + ".md"


def parse_document(content: bytes, where: str) -> tuple[list[Entry], str]:
    """The entries of the front matter, and the text after it."""
    if len(content) > _MAX_FILE_BYTES:
        raise InputError(f"{where} is larger than the limit of {_MAX_FILE_BYTES:,} bytes")
    text = decode_text(content, where)
    if "<<<<<<< " in text and _has_conflict(text):
        raise InputError(f"{where} holds the marks of a merge conflict; resolve it first")
    match = _FRONT_MATTER.match(text)
    if not match:
        if text.lstrip().startswith("---\n"):
            raise InputError(f"{where}: the front matter has no closing line of ---")
        return [], text.strip()
    return _entries(match[1], where), text[match.end() :].strip()


def values_of(entry: Entry, where: str) -> list[str]:
    """An entry's text, or the texts of its list."""
    first, *rest = entry.lines
    value = first.partition(":")[2].strip()
    items = [line.strip() for line in rest if line.strip() and not line.startswith("#")]
    if not items and _is_plain(value):
        return [value] if value else []
    texts = [each[2:].strip() for each in items if each.startswith("- ")]
    if not value and len(texts) == len(items) and all(map(_is_plain, texts)):
        return texts
    return _yaml_values(entry, where)


def _entries(front_matter: str, where: str) -> list[Entry]:
    lines = front_matter.rstrip().split("\n")
    indent = min((len(line) - len(line.lstrip()) for line in lines if line.strip()), default=0)
    entries: list[Entry] = []
    for line in (each[indent:] for each in lines):
        if line[:1] not in " \t-#]'" and ":" in line:
            entries.append(Entry(line.partition(":")[0].strip('" '), [line]))
        elif entries and line[:1] in " \t-#]'":
            entries[-1].lines.append(line)
        elif line.strip() and not line.startswith("#"):
            raise InputError(f"{where}: the front matter must be lines such as `pinned: true`")
    return entries


def _is_plain(value: str) -> bool:
    return not value.startswith(('"', "'", "[", "{")) and value not in ("|", ">", "|-", ">-")


def _yaml_values(entry: Entry, where: str) -> list[str]:
    import yaml

    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # Every value stays text.
    try:
        (value,) = yaml.load("\n".join(entry.lines), loader).values()
    except (yaml.YAMLError, ValueError, AttributeError, RecursionError) as error:
        problem = " ".join(str(error).split())
        raise InputError(
            f"{where}: the value of {entry.key} is not YAML ({problem}). Put quotes around it"
        ) from error
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str) for each in items):
        raise InputError(
            f"{where}: {entry.key} must be text, or a list of texts; put quotes around it"
        )
    return list(filter(None, items))


def _scalar(value: object) -> str:
    """Other readers of YAML must get the same value."""
    if not isinstance(value, str):
        return json.dumps(value)
    if _NEEDS_NO_QUOTES.fullmatch(value) and not value.endswith(" "):
        return value
    quoted = json.dumps(value, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in quoted)


def _has_conflict(text: str) -> bool:
    """In a code fence, the marks are an example."""
    from markdown_it import MarkdownIt

    lines = text.split("\n")
    for token in MarkdownIt().parse(text):
        if token.type == "fence" and token.map:
            start, end = token.map
            lines[start:end] = [""] * (end - start)
    return bool(_CONFLICT.search("\n".join(lines)))
