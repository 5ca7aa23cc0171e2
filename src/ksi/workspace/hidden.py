"""Finds the starting files that would show an agent a task's hidden files or its reference."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ksi.workspace.trees import Tree, as_bytes, digest_of

HOLDS_HIDDEN = "it holds a task's hidden files or reference"

# Anything shorter may stand in another file by chance.
_SHORTEST_BYTES = 20


@dataclass(frozen=True)
class HiddenFiles:
    """What one task keeps from its agent, as pairs of a path and its content."""

    task_id: str
    prompt: str
    files: Sequence[tuple[str, str | bytes]]


class HiddenContent:
    """The hidden files of the tasks that start from one folder.

    A file at one of their own paths is the version that the agent is meant to have.
    """

    def __init__(self, tasks: Sequence[HiddenFiles] = ()) -> None:
        self._tasks = [task for task in tasks if task.files]
        self._paths = {path for task in tasks for path, _ in task.files}

    def is_held_by(self, path: str, data: bytes) -> bool:
        """Whether this is another task file, or a program that writes one, with such content."""
        if not self._tasks or path in self._paths or not _may_define_tasks(data):
            return False
        text = data.decode(errors="replace").removeprefix("\ufeff")
        strings = set(_json_strings(text))

        def holds(content: str | bytes) -> bool:
            if not (isinstance(content, str) and (stripped := content.strip())):
                return False
            return content in strings or (len(stripped) >= _SHORTEST_BYTES and stripped in text)

        named = (it for it in self._tasks if it.task_id in text or holds(it.prompt))
        return any(holds(content) for task in named for _, content in task.files)

    def copies_in(self, tree: Tree) -> list[str]:
        """The files that have a hidden one's name and content, in another folder."""
        copies = set()
        for path, content in (file for task in self._tasks for file in task.files):
            digest = digest_of(data := as_bytes(content))
            is_shown = path in tree and tree[path].digest == digest
            if len(data) >= _SHORTEST_BYTES and not is_shown:
                copies.add((_name_of(path), digest))
        if not copies:
            return []
        others = (path for path in tree if path not in self._paths)
        return [path for path in others if (_name_of(path), tree[path].digest) in copies]


def _may_define_tasks(data: bytes) -> bool:
    """Spares the search in nearly all files."""
    lower = data.lower()
    return b"prompt" in lower and (b"hidden" in lower or b"reference" in lower)


def _json_strings(text: str) -> Iterator[str]:
    """The texts in a JSON file, or in its lines. A damaged line hides nothing of the others."""
    for part in (text, *text.split("\n")):
        with suppress(ValueError, RecursionError):
            yield from _strings(json.loads(part))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item)


def _name_of(path: str) -> str:
    return path.rpartition("/")[2]
