"""The text of a pull request that proposes an exported file, with the evidence for it."""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path

from ksi.errors import WorkspaceError
from ksi.knowledge.lesson_set import LessonSet
from ksi.memory.records import Lesson, Trial, TriedChange
from ksi.memory.steps import trials_key
from ksi.memory.store import Experiment
from ksi.report.verdict import learning_spend, run_verdict, spend_text
from ksi.text import clip, counted
from ksi.text.redaction import scrub
from ksi.workspace import git

# GitHub takes 65,536 characters.
_DIFF_CHARS, _LESSON_CHARS, _MOST_ROWS = 25_000, 160, 60


def text_to_compare_with(path: Path) -> str:
    """A file as it is committed, or else as it is on disk. Read it before the export."""
    try:
        data = git.in_checkout(path.parent, "cat-file", "blob", f"HEAD:./{path.name}")
    except WorkspaceError:
        data = path.read_bytes() if path.is_file() else b""
    return data.decode(errors="replace")


def pull_request_text(
    experiment: Experiment, lessons: LessonSet, path: Path, before: str, stale: Mapping[str, str]
) -> str:
    """Return the Markdown.

    Args:
        experiment: The run that learned the lessons.
        lessons: Those that were exported.
        path: The file that they were exported to.
        before: That file's earlier text.
        stale: The texts of the lessons that were left out since they no longer hold, and why.
    """
    old, new = before.splitlines(), path.read_text("utf-8").splitlines()
    diff = "\n".join(difflib.unified_diff(old, new, path.name, path.name, lineterm="", n=1))
    changed = _fenced(clip(diff, _DIFF_CHARS)) if diff else "Nothing."
    blocks = [
        *("## Verdict", *_verdict(experiment, lessons)),
        *(f"## What changed in {_code(path.name)}", changed),
        *("## Each lesson's trials", *_trials(experiment, lessons.cross_task)),
    ]
    if stale:
        rows = ([_code(text), _code(reason)] for text, reason in stale.items())
        blocks += ["## Left out, as untrue of today's code", _table(["Lesson", "Why"], rows)]
    return scrub("\n\n".join(blocks)) + "\n"


def _verdict(experiment: Experiment, lessons: LessonSet) -> Iterator[str]:
    """A verdict on another version is not shown."""
    verdict = run_verdict(experiment)
    cost = f"Learning took {spend_text(learning_spend(experiment))}."
    if verdict.contrast and verdict.version != lessons.version:
        yield f"**Version {lessons.version} has not been measured.** `ksi trial` measures it."
        yield cost
        return
    yield f"**{verdict.headline}**"
    lines = [*verdict.lines]
    if verdict.contrast and verdict.contrast.cost_verdict != "less":
        lines.append("No saving was shown, so lower costs cannot be said to pay that back.")
    yield "\n".join(f"- {line}" for line in lines) or cost
    for section in verdict.sections[:1]:
        yield _table(section.header, section.rows)


def _trials(experiment: Experiment, lessons: Sequence[Lesson]) -> Iterator[str]:
    header = ["Lesson", "Tasks", "Score without, with", "Tokens without, with", "Why it is here"]
    rows = [
        [_code(lesson.text) if not at else "", *figures]
        for lesson in lessons
        for at, figures in enumerate([*map(_figures, lesson.trials)] or [_untried(lesson)])
    ]
    yield _table(header, rows)
    if any(lesson.trials for lesson in lessons):
        yield "These trials, on training tasks, chose the lessons, so they flatter them."
    generations = range(1, experiment.finished_generations + 1)
    tried = (it for each in generations for it in experiment.steps.get(trials_key(each)) or ())
    if refused := sum(not TriedChange.model_validate(it).trial.kept for it in tried):
        yield f"Tried and refused: {counted(refused, 'other change')}."


def _figures(trial: Trial) -> list[str]:
    return [
        str(len(trial.task_ids)),
        f"{trial.score_without:.2f}, {trial.score_with:.2f}",
        f"{trial.tokens_without:,.0f}, {trial.tokens_with:,.0f}",
        trial.reason,
    ]


def _untried(lesson: Lesson) -> list[str]:
    return ["-", "-", "-", _code(lesson.reason) if lesson.pinned else "not tried by itself"]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = [*rows]
    lines = [header, ["---"] * len(header), *body[:_MOST_ROWS]]
    table = "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)
    return table + (f"\n\n{len(body) - _MOST_ROWS} more rows." if body[_MOST_ROWS:] else "")


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def _code(text: str) -> str:
    """As a code span, a model's text can mention nobody, and link to nothing."""
    short = " ".join(text.split())
    short = short if len(short) <= _LESSON_CHARS else f"{short[:_LESSON_CHARS]}..."
    ticks = "`" * (_longest_backticks(short) + 1)
    return f"{ticks} {short} {ticks}" if short else ""


def _fenced(diff: str) -> str:
    fence = "`" * max(_longest_backticks(diff) + 1, 3)
    return f"{fence}diff\n{diff}\n{fence}"


def _longest_backticks(text: str) -> int:
    return max((len([*run]) for char, run in groupby(text) if char == "`"), default=0)
