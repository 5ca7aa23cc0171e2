"""Guesses what a grader's feedback states: the right answer, and rules that hold for several tasks.

A guess only shapes a candidate. Trials decide whether that is kept.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from ksi.knowledge.cases import Case, sentences

_NEARLY_ALL = 0.8
_LONGEST_FEEDBACK = 600
_SHORTEST_STATEMENT_WORDS = 3
_MARKS = "\"'`*.,:;!?()"


def statements(case: Case) -> list[str]:
    """Return the sentences of the feedback, without those too short to state anything."""
    said = sentences(case.attempt.feedback if case.attempt else "")
    return [each.strip() for each in said if len(each.split()) >= _SHORTEST_STATEMENT_WORDS]


def most_varied(cases: Sequence[Case], count: int) -> list[int]:
    """Return the positions of cases that between them were told the most. Failures come first."""
    told = [
        set(statements(case)) | {case.attempt.feedback if case.attempt else ""} for case in cases
    ]
    chosen: list[int] = []
    seen: set[str] = set()
    for _ in range(min(count, len(cases))):
        others = (at for at in range(len(cases)) if at not in chosen)
        chosen.append(max(others, key=lambda at: (cases[at].failed, len(told[at] - seen))))
        seen |= told[chosen[-1]]
    return chosen


def right_answers(failures: Sequence[Case]) -> list[str]:
    """Return for each failure the words that fill the grader's usual wording, or "".

    In "Wrong. Expected Lima", beside "Wrong. Expected Oslo", that is "Lima".
    """
    told = [_told(case) for case in failures]
    # A sentence that explains the task may hold the very words that answers are made of.
    standing = _in_nearly_all(told)
    told = [[each for each in parts if each not in standing] for parts in told]
    usual = _in_nearly_all([_bare(" ".join(parts).split()) for parts in told])
    if len(failures) < 2 or not (usual or standing):
        return [""] * len(failures)
    return [_own_words(parts, usual, case) for parts, case in zip(told, failures, strict=True)]


def has_labels(failures: Sequence[Case]) -> bool:
    """Whether most failures share their right answer with another."""
    return _count_shared(right_answers(failures)) > _NEARLY_ALL * len(failures)


def general_statements(failures: Sequence[Case]) -> list[list[str]]:
    """Return each failure's statements, less one that only gives the task's own answer.

    Where most tasks have an answer of their own, two share one only by chance.
    """
    told, answers = [statements(case) for case in failures], right_answers(failures)
    if 2 * _count_shared(answers) >= len(failures):
        return told
    frames = [
        {each: each.replace(answer, "") for each in own if answer and answer in each}
        for own, answer in zip(told, answers, strict=True)
    ]
    usual = _in_nearly_all([[e for e in own.values() if any(_bare(e.split()))] for own in frames])
    return [
        [each for each in own if frame_of.get(each) not in usual]
        for own, frame_of in zip(told, frames, strict=True)
    ]


def _count_shared(answers: Iterable[str]) -> int:
    return sum(count for count in Counter(filter(None, answers)).values() if count > 1)


def _in_nearly_all(lists: Sequence[Sequence[str]]) -> set[str]:
    counts = Counter(item for each in lists for item in set(each))
    return {item for item, count in counts.items() if item and count >= _NEARLY_ALL * len(lists)}


def _told(case: Case) -> list[str]:
    """Return the sentences of short feedback, less the wrong answer if they repeat it."""
    if case.attempt is None or len(case.attempt.feedback) > _LONGEST_FEEDBACK:
        return []
    wrong = case.attempt.answer.split()
    return [" ".join(_without(each.split(), wrong)) for each in _whole_sentences(case)]


def _whole_sentences(case: Case) -> list[str]:
    """A full stop ends nothing in "Feb. 3rd", nor in "St. Louis" where the task has those words."""
    whole: list[str] = []
    for part in sentences(case.attempt.feedback if case.attempt else ""):
        before = whole[-1] if whole else ""
        around = " ".join([*before.split()[-1:], *_bare(part.split()[:1])])
        if before.endswith(". ") and (
            part[:1].islower() or part[:1].isdigit() or around in case.statement
        ):
            whole[-1] += part
        else:
            whole.append(part)
    return whole


def _own_words(parts: Iterable[str], usual: set[str], case: Case) -> str:
    for words in map(str.split, parts):
        own = [at for at, word in enumerate(_bare(words)) if word and word not in usual]
        if not own:
            continue
        # All right answers may start or end alike, with a word that they take from their tasks.
        start, end, given = own[0], own[-1] + 1, case.statement.split()
        start -= start > 0 and words[start - 1].istitle() and words[start - 1] in given
        span = " ".join(words[start:end]).strip("\"'`*").removesuffix(".").strip("\"'`*,;")
        return span if case.attempt and span in case.attempt.feedback else ""
    return ""


def _without(words: list[str], repeated: list[str]) -> list[str]:
    bare, wanted = _bare(words), _bare(repeated)
    for start in range(len(words) - len(wanted) + 1):
        if bare[start : start + len(wanted)] == wanted:
            return words[:start] + words[start + len(wanted) :]
    return words


def _bare(words: Iterable[str]) -> list[str]:
    return [each.strip(_MARKS) for each in words]
