"""The text of a pull request that proposes an exported file, with the evidence for it."""

import difflib
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ksi.errors import InputError, WorkspaceError
from ksi.files.exported import GENERATOR, kind_of
from ksi.files.outputs import replacing, resolved_destination
from ksi.knowledge.formats.markdown import backticks_around, code_block, fitting
from ksi.knowledge.lesson_set import LessonSet
from ksi.knowledge.limits import take
from ksi.knowledge.versions import ExportOptions
from ksi.memory.records import Lesson, Trial
from ksi.memory.store import Experiment
from ksi.report.candidates import VALIDATION, tried_changes
from ksi.report.export import check_destination
from ksi.report.verdict import effect_of, learning_spend, run_verdict, spend_text
from ksi.text import clip, counted
from ksi.text.redaction import scrub
from ksi.workspace import git
from ksi.workspace.checkouts import root_of

# GitHub takes 65,536 characters.
_DIFF_CHARS, _SECTION_CHARS, _MOST_ROWS = 25_000, 10_000, 60
_LINE_CHARS = 90
_BIAS_NOTE = "These trials, on training tasks, chose the lessons, so they overstate the gain."


@dataclass(frozen=True)
class PullRequest:
    """To be written to `path`, about the exported file `subject`, which held `before`."""

    experiment: Experiment
    path: Path
    subject: Path
    before: str

    @classmethod
    def begin(
        cls, experiment: Experiment | None, path: Path, exports: Mapping[str, Path]
    ) -> "PullRequest":
        """Check the path, and read the subject before the `exports`, by flag, are written."""
        subject, path = exports.get("--agents-md"), path.expanduser()
        if not (experiment and subject):
            raise InputError("--pull-request needs an experiment, and --agents-md FILE")
        if resolved_destination(path) in map(resolved_destination, exports.values()):
            raise InputError("two exports cannot share one path")
        check_destination(experiment, path)
        if path.is_file() and path.stat().st_size and not kind_of(path.read_bytes()):
            raise InputError(f"{path} exists, and KSI did not write it; choose another path")
        return cls(experiment, path, subject, _committed_or_present(subject))

    def write(self, lessons: LessonSet, options: ExportOptions, stale: Mapping[str, str]) -> None:
        """Write the text. `stale` has the lessons that no longer hold, with the reasons."""
        exported = replace(lessons, lessons=fitting(lessons, options))
        text = _markdown(self.experiment, exported, self.subject, self.before, stale)
        with replacing(self.path) as file:
            file.write(f"<!-- {GENERATOR} -->\n\n{text}")


def _committed_or_present(path: Path) -> str:
    try:
        data = git.in_checkout(path.parent, "cat-file", "blob", f"HEAD:./{path.name}")
    except WorkspaceError:
        in_checkout = path.parent.is_dir() and root_of(path.parent.resolve())
        data = path.read_bytes() if path.is_file() and not in_checkout else b""
    return data.decode(errors="replace")


def _markdown(
    experiment: Experiment, lessons: LessonSet, path: Path, before: str, stale: Mapping[str, str]
) -> str:
    old, new = before.splitlines(), path.read_text("utf-8").splitlines()
    diff = "\n".join(difflib.unified_diff(old, new, path.name, path.name, lineterm="", n=1))
    changed = code_block(clip(diff, _DIFF_CHARS), "diff") if diff else "Nothing."
    untrue = (_quoted(f"{text}\n\nWhy: {reason}") for text, reason in stale.items())
    blocks = [
        *("## Verdict", *_verdict(experiment, lessons)),
        *(f"## What changed in {_code(path.name)}", changed),
        *_section("Each lesson's trials", map(_kept, lessons.cross_task)),
        _BIAS_NOTE if any(each.trials for each in lessons.cross_task) else "",
        *_section("Candidates that were refused", _refused(experiment)),
        *_section("Left out, as untrue of today's code", untrue),
    ]
    return scrub("\n\n".join(filter(None, blocks))) + "\n"


def _verdict(experiment: Experiment, lessons: LessonSet) -> Iterator[str]:
    """Yield the verdict on exactly these lessons, or say that they are untried."""
    if not effect_of(experiment, version=lessons.version):
        yield f"**No hold-out has seen version {lessons.version}.** `ksi trial` measures it."
        yield f"Learning took {spend_text(learning_spend(experiment))}."
        return
    verdict = run_verdict(experiment, version=lessons.version)
    yield f"**{verdict.headline}**"
    lines = [*verdict.lines]
    if verdict.contrast and verdict.contrast.cost_verdict != "less":
        lines.append("No saving was shown that would pay that back.")
    yield "\n".join(f"- {line}" for line in lines)
    for section in verdict.sections[:1]:
        yield _table(section.header, section.rows)


def _section(title: str, entries: Iterable[str]) -> list[str]:
    """The heading and the entries that fit, or nothing if there are none."""
    every = [*entries]
    shown = take(every, _SECTION_CHARS, len)
    if more := len(every) - len(shown):
        shown.append(f"{more} more, which `ksi report` shows.")
    return [f"## {title}", *shown] if every else []


def _kept(lesson: Lesson) -> str:
    untried = f"Pinned: {_code(lesson.reason)}." if lesson.pinned else "Not tried by itself."
    return "\n\n".join([_quoted(lesson.text), *([*map(_outcome, lesson.trials)] or [untried])])


def _refused(experiment: Experiment) -> Iterator[str]:
    """Those without a trial are only counted, since they may hold a task's private data."""
    refused = [each for each in tried_changes(experiment) if not each.trial.kept]
    tried = [each for each in refused if each.trial.task_ids or each.form == VALIDATION]
    for change in tried:
        texts = [*change.added, *(f"Remove: {each}" for each in change.removed)]
        text = "\n\n".join(texts) or "The same lessons, presented in another way."
        yield f"{_quoted(text)}\n\n{_outcome(change.trial)}"
    if untried := len(refused) - len(tried):
        yield f"Refused before any trial, and not shown here: {counted(untried, 'candidate')}."


def _outcome(trial: Trial) -> str:
    decision = f"{'Kept' if trial.kept else 'Refused'}: {trial.reason}."
    if not trial.task_ids:
        return decision
    return (
        f"{decision} On {counted(len(trial.task_ids), 'task')}, it scored {trial.score_with:.2f} "
        f"against {trial.score_without:.2f} without it, "
        f"for {trial.tokens_with:,.0f} tokens against {trial.tokens_without:,.0f}."
    )


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = [*rows]
    lines = [header, ["---"] * len(header), *body[:_MOST_ROWS]]
    table = "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)
    return table + (f"\n\n{len(body) - _MOST_ROWS} more rows." if body[_MOST_ROWS:] else "")


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def _code(text: str) -> str:
    line = " ".join(text.split())
    ticks = backticks_around(line)
    space = " " if "`" in line else ""
    return f"{ticks}{space}{line}{space}{ticks}" if line else ""


def _quoted(text: str) -> str:
    """In a code block, a model's text can mention nobody, and link to nothing."""
    wrapper = textwrap.TextWrapper(_LINE_CHARS, break_long_words=False, break_on_hyphens=False)
    # Scrubbed first, since a secret on two lines would not be recognised.
    return code_block("\n".join(map(wrapper.fill, scrub(text).splitlines())), "text")
