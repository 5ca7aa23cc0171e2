"""Recognises what KSI wrote, by its content, so that no agent finds it among its starting files.

A control that could read exported lessons, or a hold-out that could read an earlier answer,
would measure nothing.
"""

import codecs
import hashlib
import json
import posixpath
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

BEGIN, END = "<!-- ksi:lessons:begin -->", "<!-- ksi:lessons:end -->"
GENERATOR = "generator: ksi"
MANIFEST, SOLUTIONS_INDEX = ".ksi-export.json", "solutions.json"
LESSON_SETTINGS = ".ksi/settings.yaml"
RECORD_SUFFIX = ".ksi.json"
HEAD_BYTES = 8_192

# How each kind of file starts. They allow for a formatter, and for the first release's forms.
_OPENINGS = {
    "store": rb"SQLite format 3\0.{52}KSI1",
    "bundle": rb'\s*\{\s*"meta":\s*\{\s*"experiment":.*"cross_task"',
    "result": rb'\{\r?\n"args": |\s*\{\s*"args":\s*\{.*"cross_task_forum_rounds"',
    "comparison": rb'\s*\{\s*"arms":\s*\[\s*(?:\],\s*"pairs"|\{\s*"name":[^{}]*"experiments")',
    "validation": rb'\s*\{\s*"tasks":\s*\[\s*\{[^{}]*"untouched_score"',
    "csv": rb'"?experiment\W+generation\W+task_id\W+holdout\W+outcome',
    "report": rb"<!doctype html>.{0,2000} KSI report</title>",
    "lessons": rb"---(?=\s)(?:(?!\n---).)*?\s" + GENERATOR.encode() + rb"\s"
    rb"|<!-- " + GENERATOR.encode() + rb" -->|# More lessons\s+- \*\*",
}
_OPENING = re.compile(
    b"|".join(b"(?P<%s>%s)" % (k.encode(), v) for k, v in _OPENINGS.items()), re.S
)
_MARKER = re.compile(rf"(?:\A\ufeff?|(?<=[\r\n]))([ \t]*)({BEGIN}|{END})[ \t]*(?![^\r\n])")
_SIGNED = re.compile(r"<!-- ksi:checksum |KSI distilled these lessons")
_SQLITE_LOG = b"\x37\x7f\x06"
_LINE_END = re.compile(r"\r\n|\r|\n")


@dataclass(frozen=True)
class Marker:
    """A line that holds only `BEGIN` or `END`. In a code fence, it is somebody's example."""

    text: str
    start: int
    end: int
    indented: bool
    fenced: bool


def kind_of(content: bytes) -> str | None:
    """Which of KSI's files this is, or starts."""
    match = _OPENING.match(content[:HEAD_BYTES].removeprefix(codecs.BOM_UTF8))
    return match.lastgroup if match else None


def checksum(content: bytes) -> str:
    """Hash a file. Line ends do not count, since git may convert them."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")).hexdigest()[:16]


def markers_in(text: str) -> list[Marker]:
    if not (matches := list(_MARKER.finditer(text))):
        return []
    from markdown_it import MarkdownIt

    blocks = MarkdownIt().parse(text.removeprefix("\ufeff"))
    fences = [range(*each.map) for each in blocks if each.type == "fence" and each.map]
    markers = []
    for match in matches:
        line = len(_LINE_END.findall(text, 0, match.start(2)))
        fenced = any(line in each for each in fences)
        markers.append(Marker(match[2], match.start(2), match.end(2), bool(match[1]), fenced))
    return markers


def without_exports(content: bytes) -> bytes | None:
    """A file's content without KSI's sections, or None if all of it is KSI's."""
    if kind_of(content):
        return None
    utf16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
    encoding = utf16.get(content[:2], "latin-1")  # Latin-1 keeps the bytes of any other encoding.
    if BEGIN.encode(encoding) not in content:
        return content
    mark = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
    rest = _without_sections(content.removeprefix(mark).decode(encoding, errors="replace"))
    return mark + rest.encode(encoding) if rest.strip("\ufeff") else None


def _without_sections(text: str) -> str:
    markers = markers_in(text)
    pairs = zip(markers, [*markers[1:], None], strict=True) if markers else ()
    for first, second in reversed([pair for pair in pairs if pair[0].text == BEGIN]):
        closed = second is not None and second.text == END
        end = second.end if second and closed else second.start if second else len(text)
        if _SIGNED.search(text, first.start, end) or (closed and not first.fenced):
            # The line ends that an export adds around its section go too.
            before = re.sub(r"(\r\n|\r(?!\n)|\n)\1\Z", r"\1", text[: first.start])
            text = before + re.sub(r"\A(?:\r\n|\r|\n)", "", text[end:])
    return text


def exported_paths(paths: Collection[str], read: Callable[[str], bytes]) -> set[str]:
    """Those of the paths that belong to an exported folder, as its manifest or index says.

    So does the log of a store that was left out, which holds its latest lessons.
    """
    found: set[str] = set()
    for path in paths:
        folder, name = posixpath.split(path)
        if name.endswith("-wal") and path.removesuffix("-wal") not in paths:
            found |= {path} if read(path).startswith(_SQLITE_LOG) else set()
        elif name == MANIFEST or (name.startswith(".") and name.endswith(RECORD_SUFFIX)):
            found |= {path, *(posixpath.join(folder, each) for each in listed_in(read(path)))}
        elif name == SOLUTIONS_INDEX and (solutions := _solution_folders(read(path))):
            inside = tuple(posixpath.join(folder, each, "") for each in solutions)
            found |= {path, *(each for each in paths if f"{each}/".startswith(inside))}
    return found.intersection(paths)


def is_lesson_file(path: str) -> bool:
    """Whether this path, inside a folder of lessons, is that of a lesson."""
    stem, _, suffix = path.rpartition("/")[2].lower().rpartition(".")
    is_hidden = path.startswith(".") or "/." in path
    return suffix in ("md", "markdown") and not is_hidden and stem not in ("", "readme")


def lesson_paths(paths: Collection[str]) -> set[str]:
    """The lessons in saved folders, also those that people wrote, which bear no mark."""
    marks = (path for path in paths if path.endswith(f"/{LESSON_SETTINGS}"))
    return {
        path
        for folder in [mark.removesuffix(LESSON_SETTINGS) for mark in marks]
        for path in paths
        if path.startswith(f"{folder}.ksi/")
        or (path.startswith(folder) and is_lesson_file(path.removeprefix(folder)))
    }


def listed_in(manifest: bytes) -> dict[str, str]:
    """The checksum of each file that an export wrote. A damaged manifest lists nothing."""
    try:
        return dict(json.loads(manifest)["files"])
    except (ValueError, TypeError, KeyError):
        return {}


def _solution_folders(index: bytes) -> list[str]:
    try:
        return [str(each["folder"]) for each in json.loads(index) if "outcome" in each]
    except (ValueError, TypeError, KeyError):
        return []
