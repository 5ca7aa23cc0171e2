"""The `table` source: one question and its answer in each row of a table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ksi.errors import InputError, MissingExtraError
from ksi.files.inputs import Record, normalize_id, normalize_key, suggest
from ksi.models import AS_WRITTEN_KEY, COLUMNS_KEY, CONVERSATION_KEY, TaskSpec
from ksi.tasks import answers, mathematics
from ksi.tasks.environment import Reference, TaskEnvironment
from ksi.tasks.labels import label_key
from ksi.tasks.registry import get_task_source_spec
from ksi.tasks.selection import HOLDOUT_KEY
from ksi.tasks.table_columns import (
    LABELS,
    PLACEHOLDER,
    ColumnFlags,
    Columns,
    answers_in,
    as_text,
    choices_in,
    letters_of_own_labels,
    question_in,
    right_letters,
    turns_in,
)
from ksi.tasks.table_reader import read_table
from ksi.text import clip, counted, digest

MAX_LABELS = 1_000
ROLES_KEY = "column_roles"
_MAX_LABEL_CHARS = 80
_PREVIEW_CHARS = 1_500
# A decimal comma, a space between thousands, or an accountant's minus: 3,5 or 1 200, (4) or 4-.
_UNCLEAR_NUMBER = re.compile(r"-?\d[\d.,\s]*[,\s]\d+\s?[%\u20ac]?|\([\d.,]+\)|[\d.,]+-")
_NAMES_A_FORM = (
    *("answer:", "answer is", "<answer>", "\\boxed", "####"),
    *("reply with", "respond with", "answer with", "reply only", "respond only", "answer only"),
)


class TableEnvironment(TaskEnvironment):
    def reference(self) -> Reference | None:
        answer = self.task.metadata.get("answer")
        first = answer[0] if isinstance(answer, list) else answer
        return None if first is None else Reference(output=str(first))


def execution_prompt(task: TaskSpec) -> str:
    """The question, and how to mark the answer. Lessons are found by the question alone."""
    request = task.metadata.get("answer_request")
    return f"{task.prompt}\n\n{request}" if request else task.prompt


def preview(task: TaskSpec) -> str:
    """How the table was read, and this task as the model will see it."""
    metadata = task.metadata
    roles = (f"{role}: {', '.join(names)}" for role, names in metadata[ROLES_KEY].items())
    lines = [f"Columns:     {'; '.join(roles)}"]
    if known := metadata.get("answer"):
        cells = known if isinstance(known, list) else [known]
        right = " or ".join(answers.answer_in_cell(cell, None) for cell in cells)
        lines.append(f"Match:       {metadata['answer_match']}; {task.id} expects {right:.200}")
    if chat := metadata.get(CONVERSATION_KEY):
        messages = counted(len(chat["turns"]) + bool(chat["system"]), "message")
        lines.append(f"Sent as:     a conversation of {messages}")
    prompt = clip(execution_prompt(task), _PREVIEW_CHARS).splitlines()
    return "\n".join([*lines, f"Prompt of {task.id}:", *(f"  | {line}" for line in prompt)])


@dataclass(frozen=True)
class _Row:
    """One row of a table, read by its columns.

    `answers` are those that the `answer_cells` hold or mark. Any of them is right.
    """

    id: str
    record: Record
    columns: Columns
    prompt_cells: dict[str, str]
    choices: dict[str, str]
    answer_cells: list[str]
    answers: list[str]


def load_tasks(
    tasks_path: str | Path,
    *,
    prompt_column: str | None = None,
    prompt_template: str | None = None,
    choices_column: str | None = None,
    choices_by: str = "auto",
    answer_column: str | None = None,
    id_column: str | None = None,
    explanation_column: str | None = None,
    sheet: str | None = None,
    holdout_path: str | Path | None = None,
    only_answers: Sequence[str] = (),
    sample_rows: int = 0,
    sample_holdout_rows: int = 0,
    holdout_seed: int = 0,
    answer_match: str = "auto",
    answer_pattern: str | None = None,
    evaluator: str | None = None,
) -> list[TaskSpec]:
    """Make a task of each row. Each option is the flag of its name, as in `docs/tables.md`."""
    if prompt_column and prompt_template:
        raise InputError("give --prompt-column or --prompt-template, not both")
    if sample_holdout_rows and not holdout_path:
        raise InputError("--sample-holdout-rows needs --holdout-path")
    # Only the source's own evaluator is known to need an answer in every row.
    is_exact = evaluator in (None, get_task_source_spec("table").default_evaluator)
    named = (prompt_column, choices_column, answer_column, id_column, explanation_column)
    flags = ColumnFlags(*named, template=prompt_template, needs_answers=is_exact)
    pattern = answers.compile_pattern(answer_pattern)

    def read(path: str | Path, id_prefix: str) -> list[_Row]:
        rows = _read_rows(Path(path), sheet, id_prefix, flags, pattern)
        return _with_answers(_with_letters(rows, choices_by), only_answers)

    training = read(tasks_path, "row")
    holdouts = read(holdout_path, "holdout") if holdout_path else []
    _check_ids([*training, *holdouts])
    shared = {"task_source": "table", "answer_only": True}
    shared |= _matching([*training, *holdouts], answer_match, only_answers, is_exact=is_exact)
    says_how = pattern or any(each in (prompt_template or "").lower() for each in _NAMES_A_FORM)

    def task(row: _Row, **own: Any) -> TaskSpec:
        request = {"answer_request": _request(row, shared)} if is_exact and not says_how else {}
        return _task(row, prompt_template, shared | request | own)

    return [
        *(task(row) for row in _sample(training, sample_rows, holdout_seed)),
        *(
            task(row, **{HOLDOUT_KEY: True})
            for row in _sample(holdouts, sample_holdout_rows, holdout_seed)
        ),
    ]


def _read_rows(
    path: Path,
    sheet: str | None,
    id_prefix: str,
    flags: ColumnFlags,
    pattern: re.Pattern[str] | None,
) -> list[_Row]:
    table = read_table(path, flags.expected(), sheet)
    columns = flags.choose(table)
    rows = []
    for number, record in enumerate(table.rows, 1):
        task_id = f"{id_prefix}-{number}"
        if columns.id:
            task_id = normalize_id(record.data.get(columns.id), f"{record.where}: {columns.id}")
        cells = answers_in(record, columns.answer)
        if flags.needs_answers and not cells:
            raise InputError(f"{record.where}: has no answer in {columns.answer!r}")
        prompt_cells = {name: question_in(record, name) for name in columns.prompt}
        if not any(prompt_cells.values()):
            raise InputError(f"{record.where}: has no question in {columns.prompt[0]!r}")
        last_turn = turns_in(record, columns.prompt[0])[-1:]
        if any(last_turn == [("assistant", cell)] for cell in cells):
            raise InputError(f"{record.where}: the last message in the prompt is the answer itself")
        right = [answers.answer_in_cell(cell, pattern) for cell in cells]
        choices = choices_in(record, columns.choices)
        rows.append(_Row(task_id, record, columns, prompt_cells, choices, cells, right))
    return rows


def _with_letters(rows: list[_Row], choices_by: str) -> list[_Row]:
    """The rows, with a letter as the answer of each that has choices."""
    asked = [row for row in rows if row.choices]
    if not asked:
        return rows
    columns = asked[0].columns
    is_mmlu = columns.choices == ["choices"] and columns.answer == "answer"
    given = []
    for row in asked:
        own = letters_of_own_labels(row.record, columns.choices[0]) if choices_by == "auto" else {}
        given.append((row.record, [own.get(each, each) for each in row.answers], row.choices))
    letters = iter(right_letters(given, choices_by, is_mmlu=is_mmlu))

    def lettered(row: _Row) -> _Row:
        right = list(filter(None, [", ".join(next(letters))]))
        return replace(row, answer_cells=right, answers=right)

    return [lettered(row) if row.choices else row for row in rows]


def _with_answers(rows: list[_Row], only_answers: Sequence[str]) -> list[_Row]:
    wanted = set(map(label_key, only_answers))
    kept = [row for row in rows if not wanted or wanted & set(map(label_key, row.answers))]
    if not kept:
        hint = suggest(only_answers[0], {each for row in rows for each in row.answers})
        path = rows[0].record.path
        raise InputError(f"{path}: no row has one of the answers of --only-answers{hint}")
    return kept


def _check_ids(rows: list[_Row]) -> None:
    seen: dict[str, _Row] = {}
    for row in rows:
        if (first := seen.setdefault(row.id, row)) is not row:
            raise InputError(
                f"{row.record.where}: the id {row.id!r} is also at {first.record.where}. "
                "To number the rows instead, pass --id-column ''"
            )


def _matching(
    rows: list[_Row], match: str, only_answers: Sequence[str], *, is_exact: bool
) -> dict[str, Any]:
    """The metadata that tells `exact` how to compare. Raises if an answer does not suit it."""
    known = {label_key(each) for row in rows for each in row.answers}
    if unknown := [each for each in only_answers if label_key(each) not in known]:
        raise InputError(f"--only-answers: no row has the answer {unknown[0]!r}")
    # A row with choices brings its own way of matching.
    given = [(row.record, each) for row in rows if not row.choices for each in row.answers]
    labels = sorted({label_key(each): each for _, each in given[::-1]}.values())
    match = _usual_match(given, labels) if match == "auto" else match
    if match == "label" and len(labels) > MAX_LABELS:
        raise InputError(f"{len(labels):,} labels are more than the limit of {MAX_LABELS:,}")
    if match == "math" and is_exact and not mathematics.is_installed():
        feature = f"Comparing the mathematical answers of {rows[0].record.path}"
        raise MissingExtraError.needed_by(feature, "math")
    for record, answer in given if match == "number" else ():
        unclear = _UNCLEAR_NUMBER.fullmatch(answer) and not answers.is_number(answer)
        if unclear or not answers.last_number(answer):
            raise _no_plain_number(record, answer)
    metadata: dict[str, Any] = {"answer_match": match}
    if match == "label":
        metadata[LABELS] = labels
    if any(row.choices and "," in "".join(row.answers) for row in rows):
        metadata["choose_all"] = True
    return metadata


def _usual_match(given: list[tuple[Record, str]], labels: list[str]) -> str:
    """Numbers or mathematics if the answers are such, labels if they are short and recur."""
    match = answers.usual_match([answer for _, answer in given])
    if match != "text":
        return match
    # Neither a stray "n/a" nor a way of writing numbers may silently change how all are graded.
    others = [(record, answer) for record, answer in given if not answers.is_number(answer)]
    if len(others) < len(given) / 2 or all(_UNCLEAR_NUMBER.fullmatch(it) for _, it in others):
        raise _no_plain_number(*others[0])
    are_words = all(len(each) <= _MAX_LABEL_CHARS and re.search(r"\w", each) for each in labels)
    return "label" if are_words and len(labels) <= min(len(given) / 2, MAX_LABELS) else "text"


def _no_plain_number(record: Record, answer: str) -> InputError:
    return InputError(
        f"{record.where}: the answer {answer!r:.60} is not a plain number. Write it with a "
        "decimal point, as in -1200.5, or pass --answer-match math, text or label"
    )


def _sample(rows: list[_Row], count: int, seed: int) -> list[_Row]:
    """Draw rows, in the order of the file. A larger sample holds the smaller one."""
    drawn = sorted(rows, key=lambda row: digest("sample", seed, row.id))[: count or None]
    ids = {row.id for row in drawn}
    return [row for row in rows if row.id in ids]


def _request(row: _Row, shared: dict[str, Any]) -> str:
    """Asks for the answer in a form that `exact` reads first."""
    if not row.choices and shared["answer_match"] == "math":
        return "Put your final answer in \\boxed{}."
    letters = (
        "the letters of all right choices" if "choose_all" in shared else "your choice's letter"
    )
    return f'End your reply with "Answer:" and {letters if row.choices else "your final answer"}.'


def _task(row: _Row, template: str | None, shared: dict[str, Any]) -> TaskSpec:
    # Results can be sliced by a column, which makes sense only for short cells.
    cells = {name: as_text(value) for name, value in row.record.data.items()}
    short = {name: cell for name, cell in cells.items() if 0 < len(cell) <= _MAX_LABEL_CHARS}
    roles = {
        role: it if isinstance(it, list) else [it] for role, it in vars(row.columns).items() if it
    }
    metadata = shared | {COLUMNS_KEY: short, ROLES_KEY: roles}
    if row.answer_cells:
        metadata["answer"] = row.answer_cells if row.answer_cells[1:] else row.answer_cells[0]
    if row.choices:
        metadata |= {"answer_match": "label", "choices": row.choices}
    if explanation := cells.get(row.columns.explanation):
        metadata["explanation"] = explanation
    if not template and (conversation := _conversation(row)):
        metadata[CONVERSATION_KEY] = conversation
    prompt = _prompt(row, template, shared)
    raw = replace(row, choices={}, prompt_cells={it: cells.get(it, "") for it in row.prompt_cells})
    if (raw_prompt := _prompt(raw, template, shared)) != prompt:
        metadata[AS_WRITTEN_KEY] = digest(raw_prompt, cells.get(row.columns.answer, ""))
    return TaskSpec(row.id, prompt=prompt, metadata=metadata)


def _conversation(row: _Row) -> dict[str, Any] | None:
    """The row's chat messages, if every provider takes them as they are."""
    messages = turns_in(row.record, row.columns.prompt[0])
    system = [words for role, words in messages if role == "system"]
    roles = [role for role, _ in messages[len(system) :]]
    turns = [words for _, words in messages[len(system) :]]
    alternates = roles == ["user", "assistant"] * (len(roles) // 2) + ["user"]
    if not (alternates and all(turns) and len(messages) > 1):
        return None
    turns[-1] = f"{turns[-1]}\n\n{_choice_lines(row)}".strip()
    return {"system": "\n\n".join(system), "turns": turns}


def _choice_lines(row: _Row) -> str:
    return "\n".join(f"{letter}. {text}" for letter, text in row.choices.items())


def _prompt(row: _Row, template: str | None, shared: dict[str, Any]) -> str:
    """The choices stand where the template names their column, or else at the end."""
    choices = _choice_lines(row)
    placed = set(row.columns.choices) & set(row.prompt_cells) if choices else set()
    cells = row.prompt_cells | dict.fromkeys(placed, choices)

    def fill(placeholder: re.Match[str]) -> str:
        if not placeholder[1]:
            return placeholder[0][1:-1]
        if (name := normalize_key(placeholder[1])) in cells:
            return cells[name]
        if LABELS not in shared:
            raise InputError("{labels} in --prompt-template needs --answer-match label")
        return ", ".join(shared[LABELS])

    question = PLACEHOLDER.sub(fill, template) if template else "".join(cells.values())
    return f"{question}\n\n{choices}" if choices and not placed else question
