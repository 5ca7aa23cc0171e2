"""Turns the caller's examples into tasks."""

import copy
import dataclasses
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from itertools import islice
from typing import Any

from ksi.errors import InputError
from ksi.files.inputs import suggest
from ksi.models import COLUMNS_KEY, EXAMPLE_KEY, TaskSpec
from ksi.orchestrator.setup.tasks import MAX_TASKS
from ksi.text import describe, digest

Input = str | Callable[[Any], object] | None

_COLUMN_CHARS = 80
# Examples that differ only in these keys are copies.
_ROW_LABELS = {"id", "idx", "index", "uuid", "split"}


class Examples:
    """`by_id` holds the examples themselves, and `tasks` what the run knows of them."""

    def __init__(self, input: Input) -> None:
        if not (input is None or isinstance(input, str) or callable(input)):
            raise InputError(f"input must be a key or a function of an example: got {input!r:.80}")
        self.by_id: dict[str, Any] = {}
        self.tasks: list[TaskSpec] = []
        self._input = input
        self._copies: Counter[str] = Counter()

    def add(self, examples: object, name: str) -> list[str]:
        """Return the new tasks' ids. They follow from the content, so the order may change."""
        ids = []
        for position, example in enumerate(_listed(examples, name)):
            prompt, fields = self._prompt(example, f"{name}[{position}]"), fields_of(example)
            task_id = f"ex-{digest(prompt, _stable_json(fields))[:8]}"
            self._copies[task_id] += 1
            if self._copies[task_id] > 1:
                task_id += f"-{self._copies[task_id]}"
            self.by_id[task_id] = example
            held = {key: value for key, value in fields.items() if key not in _ROW_LABELS}
            content = digest(prompt, _whole_json(held if fields else example))
            metadata = {"answer_only": True, COLUMNS_KEY: _columns(fields), EXAMPLE_KEY: content}
            self.tasks.append(TaskSpec(task_id, prompt=prompt, metadata=metadata))
            ids.append(task_id)
        return ids

    def _prompt(self, example: object, where: str) -> str:
        if callable(self._input):
            try:
                value = self._input(example)
            except Exception as error:
                raise InputError(
                    f"the input function failed on {where}: {describe(error)}"
                ) from error
        elif self._input is None and isinstance(example, str):
            value = example
        else:
            value = _field(example, self._input, where)
        text = "" if value is None else as_text(value)
        if not text.strip():
            raise InputError(f"the input of {where} is empty; give it text, or leave it out")
        return text


def fields_of(value: Any) -> dict[str, Any]:
    """The keys of a mapping or a row, or the public attributes of an object."""
    if callable(getattr(value, "keys", None)):
        return {str(key): value[key] for key in value.keys()}  # noqa: SIM118 (a row is no dict)
    if dataclasses.is_dataclass(value):
        names: Iterable[str] = (each.name for each in dataclasses.fields(value))
    else:
        names = getattr(value, "_fields", None) or getattr(value, "__dict__", ())
    return {name: getattr(value, name) for name in names if not name.startswith("_")}


def own_copy(value: Any, *, is_example: bool = True) -> Any:
    """Copy an example deeply. What cannot be copied, such as a connection, is shared."""
    with suppress(Exception):
        return copy.deepcopy(value)
    part = partial(own_copy, is_example=False)
    if type(value) in (list, tuple):
        return type(value)(map(part, value))
    if isinstance(value, dict):
        duplicate = copy.copy(value)
        duplicate.update({key: part(item) for key, item in value.items()})
        return duplicate
    if is_example or dataclasses.is_dataclass(value):
        with suppress(Exception):
            duplicate = copy.copy(value)
            for name, item in fields_of(value).items():
                object.__setattr__(duplicate, name, part(item))
            return duplicate
    return value


def as_text(value: object) -> str:
    if isinstance(value, dict | list | tuple):
        try:
            return json.dumps(value, ensure_ascii=False, default=str)
        except (TypeError, ValueError):
            pass
    return str(value)


def _listed(examples: Any, name: str) -> list[Any]:
    if hasattr(examples, "to_dict") and hasattr(examples, "iterrows"):
        examples = examples.to_dict("records")  # Iterating a data frame gives its column names.
    if isinstance(examples, Mapping):
        keys = ", ".join(map(repr, islice(examples, 5)))
        raise InputError(
            f"{name} must be a list of examples, and is a mapping with the keys {keys}. "
            "Of a data set, pass one split"
        )
    if isinstance(examples, str | bytes | os.PathLike) or not isinstance(examples, Iterable):
        raise InputError(f"{name} must be a list of dicts or objects: got {examples!r:.80}")
    listed = list(islice(examples, MAX_TASKS + 1))
    if len(listed) > MAX_TASKS:
        raise InputError(f"{name} has more than the limit of {MAX_TASKS:,} examples; pass a sample")
    return listed


def _field(example: object, key: str | None, where: str) -> object:
    fields = fields_of(example)
    if key in fields:
        return fields[key]
    if key and not isinstance(example, Mapping | str) and hasattr(example, key):
        return getattr(example, key)
    problem = f"{where} has no {key!r}{suggest(key, fields)}" if key else "input is missing"
    known = f"one of {', '.join(map(repr, fields))}, or " if fields else ""
    raise InputError(f"{problem}. As input=, pass {known}a function that gives an example's text")


def _stable_json(fields: dict[str, Any]) -> str:
    """An object's own text may hold its address, which differs when the run is resumed."""

    def stand_in(value: object) -> object:
        return value.tolist() if hasattr(value, "tolist") else type(value).__name__

    try:
        return json.dumps(sorted(fields.items()), default=stand_in, skipkeys=True)
    except ValueError as error:
        raise InputError(f"an example must not contain itself: {error}") from error


def _whole_json(example: object) -> str:
    """All that an example holds, to tell a copy from an example that only has the same input."""

    def stand_in(value: object) -> object:
        if hasattr(value, "tolist"):
            return value.tolist()
        if hasattr(value, "to_csv"):  # A data frame prints only some of its rows.
            return value.to_csv()
        return [type(value).__name__, fields_of(value) or repr(value)]

    try:
        return json.dumps(example, default=stand_in, sort_keys=True)
    except (TypeError, ValueError, RecursionError):
        return repr(example)


def _columns(fields: dict[str, Any]) -> dict[str, Any]:
    """The short values, by which results can be sliced. Those under `metadata` count too."""
    nested = fields.get("metadata")
    fields = (fields_of(nested) if isinstance(nested, Mapping) else {}) | fields
    columns: dict[str, Any] = {}
    for name, value in fields.items():
        items = list(value) if isinstance(value, list | tuple) else [value]
        if items and all(isinstance(each, str | int | float | Enum) for each in items):
            texts = [str(each.value if isinstance(each, Enum) else each) for each in items]
            if sum(map(len, texts)) <= _COLUMN_CHARS:
                columns[name] = texts
    return columns
