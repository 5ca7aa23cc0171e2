"""Chooses the columns of a table, and reads its cells: questions, answers and choices."""

import ast
import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from string import ascii_lowercase, ascii_uppercase, digits
from typing import Any

from ksi.errors import InputError
from ksi.files.inputs import Record, normalize_key
from ksi.tasks.table_reader import Table

LABELS = "labels"
# Braces around anything but a name, as in a JSON example, are text. So is {{name}}.
PLACEHOLDER = re.compile(r'\{\{\w+\}\}|\{(\w[^{}"\n]*)\}')

_USUAL = {
    "prompt": ("prompt", "question", "input", "problem", "text", "messages"),
    "answer": ("answer", "target", "ideal", "label", "output", "expected"),
    "id": ("task_id", "id"),
    "choices": ("choices", "options", "answer_choices", "endings"),
}
_OTHER_ANSWERS = (
    *("answers", "answerkey", "correct", "correct_answer", "final_answer", "expected_answer"),
    *("expected_output", "ground_truth", "solution", "category"),
)
_SURE_ANSWERS = ("answer", "target", "ideal")
_WORDS_FOR_RIGHT = {"expected", "ideal", "gold", "truth", "true", "correct", "best", "reference"}
_WORDS_FOR_ANSWER = {
    *("answer", "answers", "target", "label", "solution", "response", "reply"),
    *("intent", "class", "sentiment"),
}
_PARTS_OF_A_QUESTION = ("instruction", "context", "passage", "story", "premise", "hypothesis")
_NAMES_OF_CHOICES = (
    ("", ascii_lowercase),
    ("answer_", ascii_lowercase),
    *product(("option_", "option", "choice_", "choice"), (ascii_lowercase, digits, digits[1:])),
)
_LISTS_OF_ANSWERS = ("ideal", "answers")


@dataclass(frozen=True)
class Columns:
    """The columns of one table, by their role. An empty name stands for no column."""

    prompt: list[str]
    choices: list[str]
    answer: str
    id: str
    explanation: str
    unused: list[str]


@dataclass(frozen=True)
class ColumnFlags:
    """The names that the user gave. None leaves the choice to KSI, and '' asks for no column."""

    prompt: str | None
    choices: str | None
    answer: str | None
    id: str | None
    explanation: str | None
    template: str | None
    needs_answers: bool

    def expected(self) -> set[str]:
        """The names by which the header is told from a title."""
        names = [*self._in_template(), *filter(None, [self.explanation])]
        for role, usual in _USUAL.items():
            names += [given] if (given := getattr(self, role)) else usual
        return {*map(normalize_key, names), *(() if self.answer else _OTHER_ANSWERS)}

    def choose(self, table: Table) -> Columns:
        """Find each role's column. Raises `InputError` where there is none, or could be two."""
        answer, prompt = self._answer_column(table), self._prompt_columns(table)
        if answer in prompt:
            raise InputError(f"{table.path}: the prompt would show the answer column, {answer!r}")
        choices = self._choice_columns(table)
        if answer in choices or (len(choices) > 1 and set(choices) & set(prompt)):
            choices = []
        explanation = self.explanation and _column(table, "explanation", self.explanation)
        row_id = _optional(table, "id", self.id)
        used = {*prompt, *choices, answer, row_id, explanation}
        unused = [name for name in table.columns if name not in used]
        return Columns(prompt, choices, answer, row_id, explanation or "", unused)

    def _in_template(self) -> list[str]:
        return [normalize_key(name) for name in PLACEHOLDER.findall(self.template or "") if name]

    def _answer_column(self, table: Table) -> str:
        if self.answer:
            return _column(table, "answer", self.answer)
        free = [name for name in table.columns if name not in self._in_template()]
        found = [name for name in _USUAL["answer"] if name in table.columns]
        found = found or [name for name in _OTHER_ANSWERS if name in free][:1]
        if not found or self.answer == "":
            if not self.needs_answers:
                return ""
            usual = ", ".join(_USUAL["answer"])
            raise table.missing(
                f"--answer-column, or just one column among {usual}, or else --evaluator judge"
            )
        words = _WORDS_FOR_RIGHT | (set() if found[0] in _SURE_ANSWERS else _WORDS_FOR_ANSWER)
        taken = {"solution", *(normalize_key(it or "") for it in (self.explanation, self.prompt))}
        rivals = [name for name in free if words & set(name.split("_")) and name not in taken]
        if found == ["category"] and "question" in free and not rivals:
            rivals = [name for name in free if name not in ("question", *_USUAL["id"], *taken)]
        if len(differing := _differing(table, [*found, *rivals])) > 1:
            raise InputError(
                f"{table.path}: the answer could be in {' or '.join(map(repr, differing))}. "
                "Name its column with --answer-column"
            )
        return found[0]

    def _prompt_columns(self, table: Table) -> list[str]:
        if self.template:
            names = self._in_template()
            if unknown := [name for name in names if name not in (*table.columns, LABELS)]:
                raise table.missing(f"a column {unknown[0]!r}, for --prompt-template")
            if shown := [name for name in names if name in table.columns]:
                return shown
            raise table.missing("a {column} in --prompt-template")
        column = _column(table, "prompt", self.prompt)
        parts = [name for name in _PARTS_OF_A_QUESTION if any(_texts(table, name))]
        if parts and not self.prompt:
            raise InputError(
                f"{table.path}: the column {parts[0]!r} may be part of the question. Pass "
                f"--prompt-template '{{{parts[0]}}} {{{column}}}', or --prompt-column {column}"
            )
        return [column]

    def _choice_columns(self, table: Table) -> list[str]:
        """One column that holds lists, or one for each choice: `A`, `B`, ... or `option1`, ..."""
        if (column := _optional(table, "choices", self.choices)) or self.choices == "":
            return [column] if column else []
        for prefix, marks in _NAMES_OF_CHOICES:
            names = [prefix + mark for mark in marks]
            count = next((n for n, name in enumerate(names) if name not in table.columns), 0)
            if count > 1:
                return names[:count]
        return []


def _column(table: Table, role: str, given: str | None) -> str:
    """The column that the user named, or else the only one with a usual name."""
    names = [normalize_key(given)] if given else _USUAL[role]
    found = _differing(table, [name for name in names if name in table.columns])
    if len(found) == 1:
        return found[0]
    if given:
        raise table.missing(f"a column {given!r}, for --{role}-column")
    raise table.missing(f"--{role}-column, or just one column among {', '.join(names)}")


def _optional(table: Table, role: str, given: str | None) -> str:
    has_usual = given is None and set(table.columns) & set(_USUAL[role])
    return _column(table, role, given) if given or has_usual else ""


def _differing(table: Table, names: list[str]) -> list[str]:
    """These columns, without those that only repeat an earlier one."""
    by_content: dict[tuple[str, ...], str] = {}
    for name in names:
        by_content.setdefault(_texts(table, name), name)
    return list(by_content.values())


def _texts(table: Table, column: str) -> tuple[str, ...]:
    return tuple(as_text(row.data.get(column)) for row in table.rows)


def as_text(value: Any) -> str:
    """A cell of JSON or Parquet as CSV would hold it. A list has one item on each line."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list):
        return "\n".join(map(as_text, value))
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return re.sub(r"\r\n?", "\n", str(value)).strip()


def _unquoted(value: Any) -> Any:
    """A list or an object that CSV holds as text, in the notation of JSON or of Python."""
    if not (isinstance(value, str) and value.strip().startswith(("[", "{"))):
        return value
    for parse in (json.loads, ast.literal_eval):
        try:
            parsed = parse(value.strip())
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
        return parsed if isinstance(parsed, list | dict) else value
    return value


def question_in(record: Record, column: str) -> str:
    """A cell as the model reads it. Chat messages become a conversation, with who says what."""
    if not (turns := turns_in(record, column)):
        return as_text(record.data.get(column))
    if [role for role, _ in turns if role != "system"] in ([], ["user"]):
        return "\n\n".join(words for _, words in turns).strip()
    return "\n\n".join(f"{role.capitalize()}: {words}" for role, words in turns)


def turns_in(record: Record, column: str) -> list[tuple[str, str]]:
    """The role and the words of each chat message in a cell. Other cells have none."""
    cell = record.data.get(column)
    messages = _unquoted(cell) if not isinstance(cell, str) or "role" in cell else None
    if not (isinstance(messages, list) and all(map(_is_message, messages))):
        return []
    return [(_role(each), _words(each["content"], record)) for each in messages]


def _is_message(value: Any) -> bool:
    """A message with tool calls has no form as plain words, so its cell stays JSON."""
    has_words = isinstance(value, dict) and {"role", "content"} <= value.keys()
    return has_words and not value.get("tool_calls")


def _role(message: dict[str, Any]) -> str:
    """OpenAI's evals write examples as system messages that are named `example_user` and so on."""
    name = str(message.get("name"))
    role = name.removeprefix("example_") if name.startswith("example_") else str(message["role"])
    return role.strip().lower().replace("developer", "system")


def _words(content: Any, record: Record) -> str:
    parts = content if isinstance(content, list) else [content]
    if other := [each for each in parts if isinstance(each, dict) and "text" not in each]:
        kind = other[0].get("type", "something")
        raise InputError(f"{record.where}: a message holds {kind!r:.40}; only text can be shown")
    return as_text([each["text"] if isinstance(each, dict) else each for each in parts])


def answers_in(record: Record, column: str) -> list[str]:
    """The right answers of a row. A list, as in `["Lima", "Lima, Peru"]`, gives several."""
    value = record.data.get(column)
    if column in _LISTS_OF_ANSWERS and isinstance(value, str) and value[:2] in ('["', "['"):
        value = _unquoted(value)
    if isinstance(value, dict) and isinstance(value.get("text"), list):
        value = value["text"]
    listed = value if isinstance(value, list) else [value]
    # A list of numbers or of labels is more likely one answer with several parts.
    may_be_several = column != "label" and all(isinstance(each, str) for each in listed)
    if any(isinstance(each, list | dict) for each in listed) or not (
        len(listed) < 2 or may_be_several or column in _LISTS_OF_ANSWERS
    ):
        raise InputError(
            f"{record.where}: {column!r} must be one answer, or a list of texts of which any is "
            f"right, got {value!r:.60}"
        )
    return list(dict.fromkeys(filter(None, map(as_text, listed))))


def choices_in(record: Record, columns: list[str]) -> dict[str, str]:
    """A row's choices by their letters. It may have none."""
    cells = [record.data.get(name) for name in columns]
    listed = cells if len(cells) != 1 else _listed_choices(cells[0])
    texts = [as_text(each) for each in listed]
    while texts and not texts[-1]:
        texts.pop()
    if (len(texts) == 1 and not isinstance(cells[0], list)) or len(texts) > len(ascii_uppercase):
        raise InputError(
            f'{record.where}: {columns[0]!r} must list 2 to 26 choices, as in ["yes", "no"], got '
            f"{cells[0]!r:.60}. If they are no choices, pass --choices-column ''"
        )
    choices = dict(zip(ascii_uppercase, texts, strict=False))
    lettered = [re.match(rf"\(?{letter}[.):] ?(?=\S)", text) for letter, text in choices.items()]
    if all(lettered):
        rests = (found.string[found.end() :] for found in lettered if found)
        return dict(zip(choices, rests, strict=True))
    return choices


def letters_of_own_labels(record: Record, column: str) -> dict[str, str]:
    """The letter of each label, where a cell is as in `{"label": ["1", "2"], "text": [...]}`."""
    cell = _unquoted(record.data.get(column))
    labels = cell.get("label") if isinstance(cell, dict) else None
    listed = labels if isinstance(labels, list) else []
    return dict(zip(map(as_text, listed), ascii_uppercase, strict=False))


def _listed_choices(cell: Any) -> list[Any]:
    value = _unquoted(cell)
    if isinstance(value, dict):
        if isinstance(value.get("text"), list):
            return list(value["text"])
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list):
        return [each.get("text", each) if isinstance(each, dict) else each for each in value]
    return list(as_text(value).splitlines())


def _by_letter(answer: str, choices: dict[str, str]) -> str | None:
    letter = answer.strip("().").upper()
    return letter if letter in choices else None


def _by_position(first: int) -> Callable[[str, dict[str, str]], str | None]:
    def letter_of(answer: str, choices: dict[str, str]) -> str | None:
        return {str(n): letter for n, letter in enumerate(choices, first)}.get(answer)

    return letter_of


def _by_text(answer: str, choices: dict[str, str]) -> str | None:
    return next((letter for letter, text in choices.items() if text == answer), None)


_WAYS = {
    "letter": _by_letter,
    "from-0": _by_position(0),
    "from-1": _by_position(1),
    "text": _by_text,
}


def right_letters(
    rows: list[tuple[Record, list[str], dict[str, str]]], way: str, *, is_mmlu: bool
) -> list[list[str]]:
    """The letters of each row's right choices. A row is given with its answers and its choices.

    `way` is `--choices-by`. With `auto`, all ways that fit every row must agree, except that a
    letter goes before a text, and that the indexes of MMLU's shape count from 0.
    """
    read = {
        name: [[_WAYS[name](each, choices) for each in answers] for _, answers, choices in rows]
        for name in (_WAYS if way == "auto" else [way])
    }
    fitting = {name: letters for name, letters in read.items() if all(map(all, letters))}
    if not fitting:
        closest = max(read.values(), key=lambda letters: sum(map(all, letters)))
        record, answers, _ = next(row for row, it in zip(rows, closest, strict=True) if not all(it))
        raise InputError(
            f"{record.where}: the answer {', '.join(answers)!r:.60} is none of the choices. All "
            "rows must give the letter, the position or the text of a choice"
        )
    name, letters = next(iter(fitting.items()))
    is_settled = name == "letter" or (is_mmlu and name == "from-0" and "text" not in fitting)
    if not is_settled and any(other != letters for other in fitting.values()):
        raise InputError(
            f"{rows[0][0].path}: the answers can name their choices in more than one way. "
            f"Pass --choices-by {' or '.join(fitting)}"
        )
    return [sorted(filter(None, each)) for each in letters]
