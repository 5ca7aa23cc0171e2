"""Splits an attempt into excerpts, and chooses those that a reviewer would look at first."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from ksi.knowledge.cases import Case
from ksi.knowledge.limits import interleaved, take
from ksi.memory.records import VisibleAttempt, VisibleStep
from ksi.text import clip, counted, estimate_tokens, listed, without_attachments

TASK, FEEDBACK, ANSWER = "task", "grader feedback", "final answer"
LONGEST_EXCERPT = 2_000
_STEP_CHARS, _PARAGRAPH_CHARS = 1_000, 300
_LABEL_CHARS, _GAP_CHARS = 10, 60
_LAST_STEPS, _LONG_OUTPUT, _STEPS_NAMED = 2, 2_000, 8
_FILE_IN_DIFF = re.compile(
    r'^diff --git .* "?b/(.*?)"?$(?:\n(?:index|new file|---|\+\+\+) .*)*', re.M
)
_EDITING_TOOLS = ("edit", "write", "patch", "replace", "create")
_SEARCH_COMMANDS = {"find", "grep", "rg", "ls", "glob", "tree", "which", "locate"}
_PLAIN_STATUSES = ("passed", "failed", "ok", "judged", "scored", "evaluated")
_WITHHELD = (
    ". It went on after the grader had sent it back. That part is withheld, so the score and "
    "the feedback are for work that is not shown"
)


@dataclass(frozen=True, eq=False)
class Excerpt:
    """A piece of a text, with the white space after it: joined, the pieces are the text again."""

    origin: str
    text: str

    @property
    def quote(self) -> str:
        return self.text.rstrip().lstrip("\n")


@dataclass(frozen=True)
class Excerpts:
    """The excerpts of a task or an attempt `in_order`, and those worth reading `by_interest`."""

    in_order: Sequence[Excerpt]
    by_interest: Sequence[Excerpt]

    @property
    def size(self) -> int:
        return sum(map(_size, set(self.by_interest)))

    def within(self, limit: int) -> set[Excerpt]:
        """Return all of them if they fit, and else leave room to say what is left out."""
        if self.size <= limit:
            return set(self.by_interest)
        ranked = dict.fromkeys(self.by_interest)
        return set(take(ranked, limit - _GAP_CHARS, lambda each: _size(each) + _GAP_CHARS // 2))


def text_excerpts(origin: str, text: str, size: int) -> Excerpts:
    """Split a text into pieces of at most `size`. Its start and its end matter most."""
    pieces = split(origin, text, size)
    return Excerpts(pieces, _from_both_ends(pieces))


def attempt_excerpts(
    case: Case, given: Sequence[Excerpt], size: int, *, feedback_first: bool
) -> Excerpts:
    """Split an attempt into pieces of at most `size`. `given` is what its prompts alone held.

    Where it is solved, the middle of a long output explains no failure, and is not worth reading.
    """
    if (attempt := case.attempt) is None:
        return Excerpts((), ())
    step_size = min(size, _STEP_CHARS)
    feedback = split(FEEDBACK, attempt.feedback, size)
    answer = split(ANSWER, attempt.answer, size)
    summary = split("summary", attempt.summary, size)
    diff = diff_excerpts(attempt.diff, step_size)
    changes = _changes_since(attempt, case.previous).items()
    news = [each for origin, text in changes for each in split(origin, text, step_size)]
    reference = split("reference solution", case.reference, step_size)
    steps = step_excerpts(attempt.steps, step_size, in_brief=case.solved)
    only_ends = case.solved and len(attempt.feedback) > _LONG_OUTPUT
    parts = [
        _from_both_ends(feedback)[: 2 if only_ends else None],
        answer,
        diff,
        steps.by_interest,
        reference,
        given,
        news,
        summary,
    ]
    # The parts take turns, so that a long one cannot crowd out the others.
    by_interest = interleaved(*parts)
    verdict = [*feedback, *answer] if feedback_first else [*answer, *feedback]
    in_order = [*verdict, *given, *summary, *diff, *news, *reference, *steps.in_order]
    return Excerpts(in_order, by_interest)


def step_excerpts(steps: Sequence[VisibleStep], size: int, *, in_brief: bool = False) -> Excerpts:
    """Split the steps. The start and the end of each matter more than the middle of any.

    `in_brief` leaves out the middle of each long output of a step that did not fail.
    """
    pieces = [split(name, text, size) for name, text in _step_texts(steps)]
    order = _by_interest(steps)
    ends = (each for at in order for each in pieces[at][:1] + pieces[at][-1:])
    whole = (pieces[at] for at in order if not (in_brief and _is_bulk_output(steps[at])))
    return Excerpts(list(chain(*pieces)), list(dict.fromkeys(chain(ends, *whole))))


def _is_bulk_output(step: VisibleStep) -> bool:
    return not step.failed and len(step.printed) > max(_LONG_OUTPUT, 2 * len(step.action))


def diff_excerpts(diff: str, size: int) -> list[Excerpt]:
    """Split a diff, short changes first, so that a generated file cannot push out an edit."""
    _, *parts = _FILE_IN_DIFF.split(diff)
    files = sorted(zip(parts[::2], parts[1::2], strict=True), key=lambda file: len(file[1]))
    return [each for path, text in files for each in split(f"diff of {path}", text, size)]


def split(origin: str, text: str, size: int) -> list[Excerpt]:
    """Break a text after a paragraph, a line, a sentence or a word, so that no name is cut."""
    text = without_attachments(text).rstrip().lstrip("\n")
    pieces, start = [], 0
    while start < len(text):
        end = start + size
        if (paragraph_end := text.find("\n\n", start + _PARAGRAPH_CHARS, end)) >= 0:
            end = paragraph_end + 2
        elif end < len(text):
            marks = ("\n\n", "\n", ". ", " ")
            breaks = ((text.rfind(mark, start + size // 8, end), mark) for mark in marks)
            end = next((at + len(mark) for at, mark in breaks if at >= 0), end)
        pieces.append(Excerpt(origin, text[start:end]))
        start = end
    return pieces


def outcome_in_words(attempt: VisibleAttempt | None) -> str:
    """Say whether it was solved, with the score and the facts if they say more than that."""
    if attempt is None or not attempt.graded:
        return "outcome unknown"
    verdict = "solved" if attempt.solved else "not solved"
    shown = (each for each in attempt.facts.items() if _is_informative(*each))
    facts = "".join(f", {key} {value}" for key, value in shown)
    if facts or attempt.score != attempt.solved:
        verdict = clip(f"{verdict} (score {attempt.score:g}{facts})", 1_000)
    return verdict + (_WITHHELD if attempt.withheld else "")


def cost_in_words(attempt: VisibleAttempt | None) -> str:
    """Say what an attempt with tools cost, and which steps a lesson might have saved."""
    if attempt is None or not any(step.tool for step in attempt.steps):
        return ""
    numbered = [(number, step) for number, step in enumerate(attempt.steps, 1) if step.tool]
    first_seen = {(step.action, step.printed): number for number, step in reversed(numbered)}
    longest_first = sorted(numbered, key=lambda each: -len(each[1].printed))
    kinds: dict[str, Sequence[object]] = {
        "failed": [number for number, step in numbered if step.failed],
        "searched for files or text": [number for number, step in numbered if _searches(step)],
        "repeated an earlier one": [
            number for number, step in numbered if first_seen[step.action, step.printed] < number
        ],
        "printed long output, which each later turn read again": [
            f"{number} (about {estimate_tokens(step.printed):,} tokens)"
            for number, step in longest_first
            if len(step.printed) > _LONG_OUTPUT
        ],
    }
    amounts = {"token": attempt.tokens, "turn": attempt.turns, "tool call": len(numbered)}
    total = ", ".join(counted(amount, unit) for unit, amount in amounts.items() if amount)
    where = (f" Steps that {kind}: {listed(at, _STEPS_NAMED)}." for kind, at in kinds.items() if at)
    return f"Cost: {total}.{''.join(where)}"


def _step_texts(steps: Sequence[VisibleStep]) -> Iterator[tuple[str, str]]:
    """Yield each step's name and text. Long output that was printed before is only referred to."""
    first_printed: dict[str, int] = {}
    for number, step in enumerate(steps, 1):
        first, printed = first_printed.setdefault(step.printed, number), step.printed
        if first < number and len(printed) > _GAP_CHARS:
            printed = f"[the same output as step {first}]"
        name = f'step {number}, in "{step.step}"' if step.step else f"step {number}"
        yield f"{name}, failed" if step.failed else name, f"{step.action}\n{printed}"


def _by_interest(steps: Sequence[VisibleStep]) -> list[int]:
    """Rank failures, a user's words and the last steps, then what followed a failure, and edits."""

    def rank(position: int) -> int:
        step = steps[position]
        if step.failed or step.by_user or position >= len(steps) - _LAST_STEPS:
            return 0
        if position and steps[position - 1].failed:
            return 1
        return 2 if any(word in step.tool.lower() for word in _EDITING_TOOLS) else 3

    return sorted(range(len(steps)), key=lambda position: (rank(position), -position))


def _size(excerpt: Excerpt) -> int:
    return len(excerpt.text) + len(excerpt.origin) + _LABEL_CHARS


def _from_both_ends(pieces: Sequence[Excerpt]) -> list[Excerpt]:
    return list(dict.fromkeys(chain(*zip(pieces, reversed(pieces), strict=True))))


def _is_informative(key: str, value: object) -> bool:
    """Whether a fact says more than "solved" or "not solved" does."""
    return key != "resolved" and not (key == "status" and value in _PLAIN_STATUSES)


def _searches(step: VisibleStep) -> bool:
    first_words = step.action.lower().replace(":", " ", 1).split(maxsplit=2)[:2]
    return not _SEARCH_COMMANDS.isdisjoint(first_words)


def _changes_since(attempt: VisibleAttempt, previous: VisibleAttempt | None) -> dict[str, str]:
    """Say how the work and the feedback differ from those of the task's last attempt.

    Each part has its own origin, since any piece of it may be quoted alone.
    """
    if previous is None:
        return {}
    changes = list(difflib.unified_diff(_work(previous), _work(attempt), n=0))[2:]
    dropped, added = ("\n".join(e[1:] for e in changes if e[0] == sign) for sign in "-+")
    is_same = previous.feedback == attempt.feedback
    summary = [f"That one was {outcome_in_words(previous)}."]
    summary += [] if changes else ["The work is the same."]
    summary += ["The feedback is the same."] if is_same and previous.feedback else []
    return {
        "the last attempt": " ".join(summary),
        "lines of the last attempt's work that this one dropped": dropped,
        "lines of this work that the last attempt lacked": added,
        "feedback on the last attempt": "" if is_same else previous.feedback,
    }


def _work(attempt: VisibleAttempt) -> list[str]:
    changed = re.findall(r"^[-+](?![-+]{2} ).*", attempt.diff, re.MULTILINE)
    return (changed or attempt.answer.splitlines())[:1_000]
