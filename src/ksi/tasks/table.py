"""The `table` source: one question and its answer in each row of a table."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ksi.errors import InputError
from ksi.files.inputs import Record, normalize_id, normalize_key, suggest
from ksi.models import TaskSpec
from ksi.tasks import answers
from ksi.tasks.environment import Reference, TaskEnvironment
from ksi.tasks.registry import get_task_source_spec
from ksi.tasks.selection import HOLDOUT_KEY
from ksi.tasks.table_reader import Table, read_table
from ksi.text import digest

MAX_LABELS = 1_000
_MAX_LABEL_CHARS = 80
_USUAL_COLUMNS = {
    "prompt": ("prompt", "question", "input", "problem", "text"),
    "answer": ("answer", "target", "label", "category", "output", "expected"),
    "id": ("task_id", "id"),
}
# Braces around anything but a name, as in a JSON example, are text. So is {{name}}.
_PLACEHOLDER = re.compile(r'\{\{\w+\}\}|\{(\w[^{}"\n]*)\}')
_LABELS = "labels"
# A decimal comma, a space between thousands, or an accountant's minus: 3,5 or 1 200, (4) or 4-.
_UNCLEAR_NUMBER = re.compile(r"-?\d[\d.,\s]*[,\s]\d+\s?[%\u20ac]?|\([\d.,]+\)|[\d.,]+-")


class TableEnvironment(TaskEnvironment):
    def reference(self) -> Reference | None:
        answer = self.task.metadata.get("answer")
        return None if answer is None else Reference(output=str(answer))


@dataclass(frozen=True)
class _Columns:
    """The names that the user gave. None stands for a usual name, or for no column."""

    prompt: str | None
    answer: str | None
    id: str | None
    explanation: str | None
    template: str | None
    needs_answers: bool

    def in_template(self) -> list[str]:
        return [name for name in _PLACEHOLDER.findall(self.template or "") if name]

    def expected(self) -> set[str]:
        """The names by which the header is told from a title."""
        names = [*self.in_template(), *filter(None, [self.explanation])]
        for role, usual in _USUAL_COLUMNS.items():
            names += [given] if (given := getattr(self, role)) else usual
        return set(map(normalize_key, names))


@dataclass(frozen=True)
class _Row:
    """`answer` is what `--answer-pattern` finds in the `answer_cell`."""

    id: str
    record: Record
    prompt_cells: dict[str, str]
    answer_cell: str
    answer: str
    explanation: str


def load_tasks(
    tasks_path: str | Path,
    *,
    prompt_column: str | None = None,
    prompt_template: str | None = None,
    answer_column: str | None = None,
    id_column: str | None = None,
    explanation_column: str | None = None,
    holdout_path: str | Path | None = None,
    only_answers: Sequence[str] = (),
    sample_rows: int = 0,
    sample_holdout_rows: int = 0,
    holdout_seed: int = 0,
    answer_match: str = "auto",
    answer_pattern: str | None = None,
    evaluator: str | None = None,
) -> list[TaskSpec]:
    """Each option is the flag of its name. `docs/tasks.md` describes them."""
    if prompt_column and prompt_template:
        raise InputError("give --prompt-column or --prompt-template, not both")
    if sample_holdout_rows and not holdout_path:
        raise InputError("--sample-holdout-rows needs --holdout-path")
    # Only the source's own evaluator is known to need an answer in every row.
    needs_answers = evaluator in (None, get_task_source_spec("table").default_evaluator)
    columns = _Columns(
        prompt_column, answer_column, id_column, explanation_column, prompt_template, needs_answers
    )
    pattern = answers.compile_pattern(answer_pattern)
    training = _read_rows(Path(tasks_path), "row", columns, pattern, only_answers)
    holdouts = []
    if holdout_path:
        holdouts = _read_rows(Path(holdout_path), "holdout", columns, pattern, only_answers)
    rows = [*training, *holdouts]
    _check_ids(rows)
    rows = [row for row in rows if row.answer]
    labels = sorted({answers.label_key(row.answer): row.answer for row in rows[::-1]}.values())
    match = _usual_match(rows, labels) if answer_match == "auto" else answer_match
    _check_answers(rows, labels, match, only_answers)
    shared = {"task_source": "table", "answer_only": True, "answer_match": match}
    if match == "label":
        shared[_LABELS] = labels
    training = _sample(training, sample_rows, holdout_seed)
    holdouts = _sample(holdouts, sample_holdout_rows, holdout_seed)
    return [
        *(_task(row, prompt_template, shared) for row in training),
        *(_task(row, prompt_template, shared | {HOLDOUT_KEY: True}) for row in holdouts),
    ]


def _read_rows(
    path: Path,
    id_prefix: str,
    columns: _Columns,
    pattern: re.Pattern[str] | None,
    only_answers: Sequence[str],
) -> list[_Row]:
    table = read_table(path, columns.expected())
    answer_column = _answer_column(table, columns)
    prompt_columns = _prompt_columns(table, columns)
    if answer_column in prompt_columns:
        raise InputError(f"{path}: the prompt would show the answer column, {answer_column!r}")
    has_usual_ids = columns.id is None and set(table.columns) & set(_USUAL_COLUMNS["id"])
    id_column = (columns.id or has_usual_ids) and _column(table, "id", columns.id)
    explained = columns.explanation and _column(table, "explanation", columns.explanation)
    rows = []
    for number, record in enumerate(table.rows, 1):
        task_id = f"{id_prefix}-{number}"
        if id_column:
            task_id = normalize_id(record.data.get(id_column), f"{record.where}: {id_column}")
        cell = _answer_cell(record, answer_column, needed=columns.needs_answers)
        answer = answers.extract(cell, pattern) or cell
        explanation = _as_text(record.data.get(explained)) if explained else ""
        prompt_cells = _prompt_cells(record, prompt_columns)
        rows.append(_Row(task_id, record, prompt_cells, cell, answer, explanation))
    wanted = set(map(answers.label_key, only_answers))
    kept = [row for row in rows if not wanted or answers.label_key(row.answer) in wanted]
    if not kept:
        hint = suggest(only_answers[0], {row.answer for row in rows})
        raise InputError(f"{path}: no row has one of the answers of --only-answers{hint}")
    return kept


def _column(table: Table, role: str, given: str | None) -> str:
    """The column that the user named, or else the only one with a usual name."""
    names = [normalize_key(given)] if given else _USUAL_COLUMNS[role]
    found = [name for name in names if name in table.columns]
    if len(found) == 1:
        return found[0]
    if given:
        raise table.missing(f"a column {given!r}, for --{role}-column")
    raise table.missing(f"--{role}-column, or just one column among {', '.join(names)}")


def _answer_column(table: Table, columns: _Columns) -> str:
    """Empty if the table may do without one, and has none."""
    has_usual = columns.answer is None and set(table.columns) & set(_USUAL_COLUMNS["answer"])
    if columns.answer or has_usual:
        return _column(table, "answer", columns.answer)
    if columns.needs_answers:
        usual = ", ".join(_USUAL_COLUMNS["answer"])
        raise table.missing(
            f"--answer-column, or just one column among {usual}, or else --evaluator judge"
        )
    return ""


def _prompt_columns(table: Table, columns: _Columns) -> list[str]:
    if not columns.template:
        return [_column(table, "prompt", columns.prompt)]
    names = [normalize_key(name) for name in columns.in_template()]
    if unknown := [name for name in names if name not in (*table.columns, _LABELS)]:
        raise table.missing(f"a column {unknown[0]!r}, for --prompt-template")
    if shown := [name for name in names if name in table.columns]:
        return shown
    raise table.missing("a {column} in --prompt-template")


def _prompt_cells(record: Record, columns: list[str]) -> dict[str, str]:
    cells = {name: _as_text(record.data.get(name)) for name in columns}
    if not any(cells.values()):
        raise InputError(f"{record.where}: has no question in {columns[0]!r}")
    return cells


def _answer_cell(record: Record, column: str, *, needed: bool) -> str:
    value = record.data.get(column)
    if isinstance(value, list | dict):
        raise InputError(f"{record.where}: {column!r} must be one answer, got {value!r:.60}")
    if (text := _as_text(value)) or not needed:
        return text
    raise InputError(f"{record.where}: has no answer in {column!r}")


def _as_text(value: Any) -> str:
    """A cell of JSON or Parquet as CSV would hold it. A list has one item on each line."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list):
        return "\n".join(map(_as_text, value))
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return re.sub(r"\r\n?", "\n", str(value)).strip()


def _check_ids(rows: list[_Row]) -> None:
    seen: dict[str, _Row] = {}
    for row in rows:
        if (first := seen.setdefault(row.id, row)) is not row:
            raise InputError(
                f"{row.record.where}: the id {row.id!r} is also at {first.record.where}. "
                "To number the rows instead, pass --id-column ''"
            )


def _usual_match(rows: list[_Row], labels: list[str]) -> str:
    """Numbers if all answers are numbers, labels if they are short and recur, else text."""
    others = [row for row in rows if not answers.is_number(row.answer)]
    if not others:
        return "number"
    # Neither a stray "n/a" nor a way of writing numbers may silently change how all are graded.
    words = [row for row in others if not row.answer.isdigit()]
    all_unclear = all(_UNCLEAR_NUMBER.fullmatch(row.answer) for row in words)
    if words and (all_unclear or len(others) < len(rows) / 2):
        raise _no_plain_number(words[0])
    are_words = all(len(each) <= _MAX_LABEL_CHARS and re.search(r"\w", each) for each in labels)
    return "label" if are_words and len(labels) <= min(len(rows) / 2, MAX_LABELS) else "text"


def _no_plain_number(row: _Row) -> InputError:
    return InputError(
        f"{row.record.where}: the answer {row.answer!r:.60} is not a plain number. Write it with a "
        "decimal point, as in -1200.5, or pass --answer-match text or label"
    )


def _check_answers(
    rows: list[_Row], labels: list[str], match: str, only_answers: Sequence[str]
) -> None:
    known = set(map(answers.label_key, labels))
    if unknown := [each for each in only_answers if answers.label_key(each) not in known]:
        raise InputError(f"--only-answers: no row has the answer {unknown[0]!r}")
    if match == "label" and len(labels) > MAX_LABELS:
        raise InputError(f"{len(labels):,} labels are more than the limit of {MAX_LABELS:,}")
    if match == "number":
        for row in rows:
            unclear = _UNCLEAR_NUMBER.fullmatch(row.answer) and not answers.is_number(row.answer)
            if unclear or not answers.last_number(row.answer):
                raise _no_plain_number(row)


def _sample(rows: list[_Row], count: int, seed: int) -> list[_Row]:
    """In the order of the file. A larger sample holds the smaller one."""
    drawn = sorted(rows, key=lambda row: digest("sample", seed, row.id))[: count or None]
    ids = {row.id for row in drawn}
    return [row for row in rows if row.id in ids]


def _task(row: _Row, template: str | None, shared: dict[str, Any]) -> TaskSpec:
    def fill(placeholder: re.Match[str]) -> str:
        if not placeholder[1]:
            return placeholder[0][1:-1]
        name = normalize_key(placeholder[1])
        if name in row.prompt_cells:
            return row.prompt_cells[name]
        if _LABELS not in shared:
            raise InputError("{labels} in --prompt-template needs --answer-match label")
        return ", ".join(shared[_LABELS])

    prompt = _PLACEHOLDER.sub(fill, template) if template else "".join(row.prompt_cells.values())
    # Results can be sliced by a column, which makes sense only for short cells.
    cells = {name: _as_text(value) for name, value in row.record.data.items()}
    short = {name: cell for name, cell in cells.items() if 0 < len(cell) <= _MAX_LABEL_CHARS}
    metadata = shared | {"columns": short}
    if row.answer_cell:
        metadata["answer"] = row.answer_cell
    if row.explanation:
        metadata["explanation"] = row.explanation
    return TaskSpec(row.id, prompt=prompt, metadata=metadata)
