"""Checks that a lesson holds the exact names of its evidence, since agents read no quotation."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from ksi.memory.records import Evidence

_TOKEN = re.compile(r"(?:--)?\w+(?:[./@-]\w+)*", re.ASCII)
# snake_case, camelCase, a path, a module or file, a flag, or letters joined to digits.
_EXACT = re.compile(r"_|[a-z][A-Z]|/.*[./]|\w\w\.[a-z]{2}|^--|[A-Za-z]-?\d")
_VALUE = re.compile(r"(?<=: )[^\s\"'`]+$", re.MULTILINE)
_MOST_NAMES = 6


def names_in(text: str, *, besides: str = "") -> list[str]:
    """The identifiers that could not be guessed: those in `text` that are not in `besides`."""
    known = set(_TOKEN.findall(besides))
    tokens = dict.fromkeys(_TOKEN.findall(text))
    # An e-mail address is somebody's data, not a name that another task could need.
    return [
        each for each in tokens if _EXACT.search(each) and "@" not in each and each not in known
    ]


def tasks_with_name(evidence: Sequence[Evidence], known: Sequence[str]) -> Counter[str]:
    """For each name that the `known` texts lack, how many tasks' evidence holds it."""
    known_names = set(names_in("\n".join(known)))
    seen = ((each.task_id, name) for each in evidence for name in names_in(each.quote))
    return Counter(name for _, name in dict.fromkeys(seen) if name not in known_names)


def with_values_quoted(text: str) -> str:
    """Turns `label: some_name` into `label: "some_name"`, which a small model copies more often."""

    def quoted(value: re.Match[str]) -> str:
        is_name = names_in(value[0]) == [value[0].rstrip("?!")]
        return f'"{value[0]}"' if is_name else value[0]

    return _VALUE.sub(quoted, text)


def with_names(text: str, names: Iterable[str]) -> str:
    """The text, followed by those of the names that it lacks."""
    missing = [name for name in dict.fromkeys(names) if name not in text][:_MOST_NAMES]
    return f"{text} Exact names: {', '.join(missing)}" if missing else text
