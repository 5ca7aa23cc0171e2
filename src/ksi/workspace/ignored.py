"""Decides how much of the build output that an attempt leaves is kept."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

from ksi.workspace.scanning import Dropped, Status
from ksi.workspace.trees import START_NS, folders_of

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MAX_BYTES = 4 * 2**20
MAX_SMALL_FILE_BYTES = 256 * 2**10
# What any entry counts for, which also bounds their number.
_ENTRY_BYTES = 1024
_MAX_NAMED = 5
_TOO_LARGE = f"ignored by git, and past the {MAX_BYTES >> 20} MiB that are kept of such files"


def trim(added: dict[str, Status], rules: Mapping[str, list[bytes]], dropped: Dropped) -> None:
    """Remove from `added` the ignored files that do not fit into `MAX_BYTES`.

    `rules` holds the content of ignore files by their folder. Each ignored file or folder is kept
    whole if it fits, smallest first. Of a larger folder, only small files are kept.
    """
    if not rules or _size(added) <= MAX_BYTES:
        return
    room = MAX_BYTES
    for top, group in sorted(_ignored(added, rules).items(), key=lambda it: (_size(it[1]), it[0])):
        kept = group if _size(group) <= room else _small_part(group, room)
        room -= _size(kept)
        if kept is group:
            continue
        for path in group:
            del added[path]
        # Older than the sources, so that a build tool does not take the remains for a whole build.
        added |= {path: it._replace(mtime_ns=START_NS - 10**9) for path, it in kept.items()}
        lost = group.keys() - kept.keys()
        named = [path for path in lost if path.rpartition("/")[0] not in lost]
        few = len(named) <= _MAX_NAMED
        dropped |= dict.fromkeys(named, _TOO_LARGE) if few else {top: f"most of it: {_TOO_LARGE}"}


def _small_part(group: dict[str, Status], room: int) -> dict[str, Status]:
    """The small files of as many levels of the folder as fit into a quarter of the room."""
    levels: dict[int, dict[str, Status]] = defaultdict(dict)
    for path, status in group.items():
        if status.size <= MAX_SMALL_FILE_BYTES and not stat.S_ISDIR(status.mode):
            levels[path.count("/")][path] = status
    kept: dict[str, Status] = {}
    for depth in sorted(levels):
        if _size(kept) + _size(levels[depth]) > room // 4:
            break
        kept |= levels[depth]
    return kept | {path: group[path] for path in folders_of(kept) & group.keys()}


def _ignored(
    added: Mapping[str, Status], rules: Mapping[str, list[bytes]]
) -> dict[str, dict[str, Status]]:
    """The ignored entries, grouped under the topmost ignored folder above each."""
    specs = {folder: spec_of(lines_of(b"\n".join(texts))) for folder, texts in rules.items()}

    @cache
    def top_of(path: str, is_folder: bool) -> str | None:
        folder = parent = path.rpartition("/")[0]
        if parent and (top := top_of(parent, True)):
            return top
        while True:
            if folder in specs:
                relative = path[len(folder) :].lstrip("/") + "/" * is_folder
                if (verdict := specs[folder].check_file(relative).include) is not None:
                    return path if verdict else None
            if not folder:
                return None
            folder = folder.rpartition("/")[0]

    groups: dict[str, dict[str, Status]] = defaultdict(dict)
    for path, status in added.items():
        if top := top_of(path, stat.S_ISDIR(status.mode)):
            groups[top][path] = status
    return groups


def lines_of(content: bytes) -> list[str]:
    return os.fsdecode(content).removeprefix("\ufeff").splitlines()


def spec_of(patterns: list[str]) -> "GitIgnoreSpec":
    """Compile `.gitignore` patterns. As git does, it skips one that makes no sense."""
    from pathspec import GitIgnoreSpec

    def is_valid(pattern: str) -> bool:
        try:
            GitIgnoreSpec.from_lines([pattern])
        except (ValueError, re.error):
            return False
        return True

    return GitIgnoreSpec.from_lines(filter(is_valid, patterns))


def _size(entries: Mapping[str, Status]) -> int:
    return sum(status.size + _ENTRY_BYTES for status in entries.values())
