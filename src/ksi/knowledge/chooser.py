"""Asks a model which lessons matter to a task, when they do not all fit."""

from collections.abc import Sequence
from dataclasses import replace

from ksi.knowledge.limits import PromptLimits
from ksi.knowledge.reply_shapes import Choice
from ksi.knowledge.structured import StructuredCaller
from ksi.memory.records import Lesson
from ksi.text import clip

_STATEMENT_CHARS, _CANDIDATE_CHARS = 1_500, 20_000
# The chooser is the agents' model, so the limits of the learner do not suit it.
_LIMITS = PromptLimits(excerpts=0, reply_tokens=1_000)


def ask_which_matter(
    caller: StructuredCaller, statement: str, candidates: Sequence[Lesson]
) -> list[Lesson]:
    """One bounded call that ranks the candidates, and leaves out those that do not apply."""
    each_chars = _CANDIDATE_CHARS // len(candidates)
    summaries = [_summary(lesson, each_chars) for lesson in candidates]
    statement = clip(statement, _STATEMENT_CHARS)
    choice = replace(caller, limits=_LIMITS).ask(
        "choose", Choice, statement=statement, lessons=summaries
    )
    return [candidates[number - 1] for number in dict.fromkeys(choice.lessons)]


def _summary(lesson: Lesson, limit: int) -> str:
    parts = {"Applies when": lesson.applies_when, "Does not apply when": lesson.does_not_apply_when}
    conditions = "".join(f" {name}: {text[: limit // 4]}" for name, text in parts.items() if text)
    return lesson.text[: limit - len(conditions)] + conditions
