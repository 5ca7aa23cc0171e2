"""Cuts an attempt into the excerpts that a model may cite by number."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from ksi.knowledge.cases import Case
from ksi.knowledge.limits import take
from ksi.memory.records import Evidence, VisibleAttempt, VisibleStep
from ksi.text import clip

FEEDBACK, ANSWER = "grader feedback", "final answer"
_PARAGRAPH_CHARS, _BLOCK_CHARS = 500, 1_000
_LAST_STEPS = 2
_FILE_IN_DIFF = re.compile(r'^diff --git .* "?b/(.*?)"?$(?:\n(?:index|---|\+\+\+) .*)*', re.M)
_CHANGES_FILES = re.compile("edit|write|patch|replace|create", re.IGNORECASE)
_WITHHELD = (
    ". It went on after the grader had sent it back. That part is withheld, so the score and "
    "the feedback are for work that is not shown"
)


def excerpts_of(case: Case, limit: int) -> list[Evidence]:
    """All of the attempt if it fits, and otherwise what a reviewer would look at first."""
    if (attempt := case.attempt) is None:
        return []
    size = max(min(_BLOCK_CHARS, limit // 8), min(limit, 200))
    feedback = paragraphs(attempt, FEEDBACK, attempt.feedback, size)
    answer = paragraphs(attempt, ANSWER, attempt.answer, size)
    summary = paragraphs(attempt, "summary", attempt.summary, size)
    diff = _diff(attempt, size)
    news = _blocks(attempt, "since the last attempt", _news(attempt, case.previous), size)
    reference = _blocks(attempt, "reference solution", case.reference, size)
    steps = [
        _blocks(attempt, _step_name(number, step), f"{step.action}\n{step.printed}", size)
        for number, step in enumerate(attempt.steps, 1)
    ]
    # Each part has a share at first, so that a long one cannot crowd out the others.
    shares = [(feedback, 2), (diff, 4), (reference, 6), (answer, 8), (news, 10), (summary, 10)]
    firsts = [each for part, share in shares for each in part[:1] + fitting(part, limit // share)]
    by_interest = [steps[position] for position in _by_interest(attempt.steps)]
    starts_and_ends = [each for step in by_interest for each in step[:1] + step[-1:]]
    rest = [*feedback, *diff, *reference, *answer, *news, *summary, *chain(*by_interest)]
    kept = set(fitting(distinct([*firsts, *starts_and_ends, *rest]), limit))
    in_order = [*feedback, *answer, *summary, *diff, *news, *reference, *chain(*steps)]
    chosen = distinct(each for each in in_order if each in kept)
    return chosen or [_evidence(attempt, "outcome", outcome_in_words(attempt)[:limit])]


def cited_in_posts(case: Case) -> list[Evidence]:
    return distinct(each for post in case.posts for each in post.evidence)


def outcome_in_words(attempt: VisibleAttempt | None) -> str:
    if attempt is None or not attempt.graded:
        return "unknown"
    verdict = "solved" if attempt.solved else "not solved"
    facts = "".join(f", {key} {value}" for key, value in attempt.facts.items() if _adds(key, value))
    note = _WITHHELD if attempt.withheld else ""
    return clip(f"{verdict} (score {attempt.score:g}{facts})", 1_000) + note


def distinct(evidence: Iterable[Evidence]) -> list[Evidence]:
    """The first of each quotation."""
    first: dict[str, Evidence] = {}
    for each in evidence:
        first.setdefault(each.quote, each)
    return list(first.values())


def fitting(evidence: Iterable[Evidence], limit: int) -> list[Evidence]:
    return take(evidence, limit, lambda each: len(each.quote))


def paragraphs(attempt: VisibleAttempt, origin: str, text: str, limit: int) -> list[Evidence]:
    size = min(_PARAGRAPH_CHARS, limit)
    parts = re.split(r"\n\s*\n", text)
    return [each for part in parts for each in _blocks(attempt, origin, part, size)]


def _adds(key: str, value: object) -> bool:
    """Whether a fact says more than "solved" or "not solved" does."""
    return key != "resolved" and not (key == "status" and value in ("passed", "failed"))


def _by_interest(steps: Sequence[VisibleStep]) -> list[int]:
    """Failures, a user's words and the last steps, what followed a failure, edits, and the rest."""

    def rank(position: int) -> int:
        step = steps[position]
        if step.failed or step.by_user or position >= len(steps) - _LAST_STEPS:
            return 0
        if position and steps[position - 1].failed:
            return 1
        return 2 if _CHANGES_FILES.search(step.tool) else 3

    return sorted(range(len(steps)), key=lambda position: (rank(position), -position))


def _step_name(number: int, step: VisibleStep) -> str:
    return f"step {number}, failed" if step.failed else f"step {number}"


def _diff(attempt: VisibleAttempt, size: int) -> list[Evidence]:
    """Short changes first, so that a generated file cannot push out the edit that matters."""
    _, *parts = _FILE_IN_DIFF.split(attempt.diff)
    files = sorted(zip(parts[::2], parts[1::2], strict=True), key=lambda file: len(file[1]))
    return [
        each for path, text in files for each in _blocks(attempt, f"diff of {path}", text, size)
    ]


def _news(attempt: VisibleAttempt, previous: VisibleAttempt | None) -> str:
    """How the work and the feedback differ from those of the task's last attempt."""
    if previous is None:
        return ""
    lines = [f"That one was {outcome_in_words(previous)}."]
    for part, old, new in (
        ("work", _work(previous), _work(attempt)),
        ("feedback", previous.feedback.splitlines(), attempt.feedback.splitlines()),
    ):
        changes = list(difflib.unified_diff(old, new, n=0))[2:]
        labels = {"-": f"Its {part} had: ", "+": f"This {part} has: "}
        changed = [labels[line[0]] + line[1:] for line in changes if line[0] in labels]
        lines += changed or ([f"The {part} is the same."] if new else [])
    return "\n".join(lines)


def _work(attempt: VisibleAttempt) -> list[str]:
    changed = re.findall(r"^[-+](?![-+]{2} ).*", attempt.diff, re.MULTILINE)
    return (changed or attempt.answer.splitlines())[:1_000]


def _blocks(attempt: VisibleAttempt, origin: str, text: str, size: int) -> list[Evidence]:
    return [_evidence(attempt, origin, piece) for piece in _pieces(text.strip(), size)]


def _evidence(attempt: VisibleAttempt, origin: str, quote: str) -> Evidence:
    return Evidence(
        quote=quote, task_id=attempt.task_id, generation=attempt.generation, origin=origin
    )


def _pieces(text: str, size: int) -> Iterator[str]:
    """A long text breaks after a line, a sentence or a word, so that no name is cut in two."""
    start = 0
    while start < len(text):
        end = start + size
        if end < len(text):
            breaks = ((text.rfind(mark, start + 1, end), mark) for mark in ("\n", ". ", " "))
            end = next((at + len(mark) for at, mark in breaks if at >= 0), end)
        if piece := text[start:end].rstrip().lstrip("\n"):
            yield piece
        start = end
