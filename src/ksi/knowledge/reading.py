"""Writes cases as the text that a learner or a forum's author reads."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from ksi.knowledge.cases import PLACEHOLDER, TASKS_SHARE, Case, split_template
from ksi.knowledge.excerpts import (
    ANSWER,
    FEEDBACK,
    LONGEST_EXCERPT,
    TASK,
    Excerpt,
    Excerpts,
    attempt_excerpts,
    cost_in_words,
    outcome_in_words,
    split,
    text_excerpts,
)
from ksi.knowledge.limits import take
from ksi.memory.records import Evidence, Post

POST = "post"
_SHORTEST_EXCERPT, _EXCERPTS_IN_A_BUDGET = 100, 16
_SHORTEST_REPEAT = 200
_PLAIN_LABELS = {FEEDBACK: "Feedback", ANSWER: "Answer"}


@dataclass(frozen=True)
class Reading:
    """`text` is for a prompt. The excerpt that it numbers `[n]` is `excerpts[n - 1]`."""

    text: str
    excerpts: Sequence[Evidence] = ()


def render_cases(
    cases: Sequence[Case],
    budget: int,
    *,
    numbered: bool = False,
    number_all: bool = False,
    post_budget: int = 0,
    attempt_budget: int | None = None,
    names: Sequence[str] = (),
) -> Reading:
    """Write the cases whole if they fit, and else what matters most, with a note at each gap.

    Wording that all tasks share, and an application's own prompts, are written once.

    Args:
        cases: What to show, in this order. Their `background` is for the caller to show.
        budget: About how many characters the tasks and attempts may take.
        numbered: Whether to number the excerpts of the attempts, so that a reply can cite them.
        number_all: Whether to number those of the tasks, and the posts, as well.
        post_budget: The characters for the cases' posts, on top of `budget`.
        attempt_budget: The most of `budget` that one attempt may take.
        names: A heading for each case, in place of "Attempt 1", "Attempt 2" and so on.
    """
    size = excerpt_size(budget)
    names = names or [f"Attempt {number}" for number in range(1, len(cases) + 1)]
    templates, given = _split_prompts(cases, size)
    template, statements = split_template([case.statement for case in cases])
    if template:
        label = "form of every task" if any(statements) else "task of every attempt"
        templates.append(text_excerpts(label, template, size))
    tasks = [text_excerpts(TASK, statement, size) for statement in statements]
    attempts = [
        attempt_excerpts(case, own, size, feedback_first=numbered)
        for case, own in zip(cases, given, strict=True)
    ]
    room = budget - sum(len(heading) + 2 for heading in map(_heading, names, cases))
    kept = _fitting([*templates, *tasks], attempts, room, attempt_budget or room)

    writer = _Writer(kept, cases)
    blocks = ["\n".join(writer.lines(each)) for each in templates]
    for case, name, task, attempt in zip(cases, names, tasks, attempts, strict=True):
        lines = [
            writer.heading(name, case),
            *writer.lines(task, case if number_all else None),
            *writer.lines(attempt, case if numbered else None),
            *writer.posts(case, post_budget // len(cases), numbered=number_all),
        ]
        blocks.append("\n".join(lines))
    return Reading("\n\n".join(blocks), writer.evidence)


def fair_shares(sizes: Sequence[int], budget: int) -> list[int]:
    """Divide a budget so that small items stay whole, and large ones share what those leave."""
    shares = [0] * len(sizes)
    for done, position in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[position] = min(sizes[position], max(budget, 0) // (len(sizes) - done))
        budget -= shares[position]
    return shares


def excerpt_size(budget: int) -> int:
    """Return the length of the pieces in which a text is kept or left out under this budget."""
    return min(max(budget // _EXCERPTS_IN_A_BUDGET, _SHORTEST_EXCERPT), LONGEST_EXCERPT)


def plain_text(excerpts: Excerpts, limit: int) -> str:
    """Write as many of the excerpts as fit, unnumbered, with a note at each gap."""
    return "\n".join(_Writer(excerpts.within(limit), ()).lines(excerpts))


def task_text(statement: str, budget: int) -> str:
    """Write a task alone, whole if it fits."""
    return plain_text(text_excerpts(TASK, statement, excerpt_size(budget)), budget)


class _Writer:
    """Writes the excerpts that are `kept`, and collects the `evidence` that it has numbered."""

    def __init__(self, kept: set[Excerpt], cases: Sequence[Case]) -> None:
        self.evidence: list[Evidence] = []
        self._kept = kept
        self._numbers: dict[tuple[str | None, str], int] = {}
        self._case_name = ""
        self._first_seen: dict[str, str] = {}
        self._cited_by = {
            (each.task_id, each.quote): each.post_id
            for case in cases
            for post in case.posts
            for each in post.evidence
        }

    def heading(self, name: str, case: Case) -> str:
        """Begin a case. From here on, a long excerpt that recurs is only referred to."""
        self._case_name = name
        return _heading(name, case)

    def lines(self, excerpts: Excerpts, source: Case | None = None) -> Iterator[str]:
        """Write the kept excerpts and the gaps.

        With the case that is their `source`, number them.
        """
        for is_kept, run in groupby(excerpts.in_order, self._kept.__contains__):
            if not is_kept:
                yield _gap(list(run))
                continue
            for origin, pieces in groupby(run, lambda each: each.origin):
                if source:
                    yield from self._numbered_pieces(list(pieces), source)
                else:
                    label = _PLAIN_LABELS.get(origin, origin[0].upper() + origin[1:])
                    text = "".join(self._once(each.text, origin) for each in pieces).rstrip()
                    yield f"{label}:\n{text}" if "\n" in text else f"{label}: {text}"

    def posts(self, case: Case, limit: int, *, numbered: bool) -> Iterator[str]:
        """Write the latest posts that fit, each whole, and what they cite if there is room."""
        shown = take(reversed(case.posts), limit, lambda post: len(post.text))[::-1]
        limit -= sum(len(post.text) for post in shown)
        if len(shown) < len(case.posts):
            yield f"[... left out: {len(case.posts) - len(shown)} of the posts on this attempt]"
        for post in shown:
            # What a post cites of another attempt would read here as a fact about this one.
            own = [each for each in post.evidence if _is_about(each, post)]
            unseen = [e for e in own if e.origin != TASK and not self._number(e)]
            for each in take(unseen, limit, lambda each: len(each.quote)):
                limit -= len(each.quote)
                yield self._numbered(each, note=", cited part only")
            yield self._post(post, own, numbered=numbered)

    def _post(self, post: Post, own: Sequence[Evidence], *, numbered: bool) -> str:
        cites = [f"[{number}]" for number in map(self._number, own) if number]
        others = (each for each in post.evidence if each not in own or not self._number(each))
        cites += dict.fromkeys(_source_in_words(each, post) for each in others)
        closing = f"\ncites: {', '.join(cites)}" if cites else ""
        if not numbered:
            return f"<post>\n{post.text}{closing}\n</post>"
        about = {"task_id": post.task_id, "generation": post.generation, "post_id": post.id}
        quoted = Evidence.model_validate({"quote": post.text, "origin": POST, **about})
        return self._numbered(quoted) + closing

    def _number(self, evidence: Evidence) -> int | None:
        return self._numbers.get((evidence.task_id, evidence.quote))

    def _numbered_pieces(self, pieces: Sequence[Excerpt], source: Case) -> Iterator[str]:
        attempt = source.attempt
        task_id, generation = (attempt.task_id, attempt.generation) if attempt else (None, None)
        for before, piece in zip([None, *pieces], pieces, strict=False):
            if piece.quote:
                evidence = Evidence(
                    quote=piece.quote,
                    task_id=task_id,
                    generation=generation,
                    origin=piece.origin,
                    post_id=self._cited_by.get((task_id, piece.quote)),
                )
                # The rows of a table or a grid stay in line with each other.
                mid_paragraph = before and before.text[-1] == "\n" and before.text[-2:] != "\n\n"
                yield self._numbered(evidence, "\n" if mid_paragraph else " ")

    def _numbered(self, evidence: Evidence, gap: str = " ", note: str = "") -> str:
        self.evidence.append(evidence)
        self._numbers[evidence.task_id, evidence.quote] = len(self.evidence)
        number = f"[{len(self.evidence)}]"
        text = self._once(evidence.quote, evidence.origin, number)
        return f"{number} ({evidence.origin or 'quoted'}{note}){gap}{text}"

    def _once(self, text: str, origin: str, number: str = "") -> str:
        """Return the text, or where to find it if it is long and was written before."""
        if len(text) < _SHORTEST_REPEAT or origin == TASK or not self._case_name:
            return text
        if first := self._first_seen.get(text):
            return f"[the same as {first}]" + text[len(text.rstrip()) :]
        self._first_seen[text] = number or f"in {self._case_name}, {origin}"
        return text


def _is_about(evidence: Evidence, post: Post) -> bool:
    same_task = post.task_id is None or evidence.task_id in (None, post.task_id)
    return same_task and evidence.origin != POST


def _source_in_words(evidence: Evidence, post: Post) -> str:
    if evidence.origin == POST:
        return "a post"
    if not _is_about(evidence, post):
        return "another task or its attempt"
    return "the task" if evidence.origin == TASK else f"{evidence.origin} (left out)"


def _heading(name: str, case: Case) -> str:
    if case.attempt is None:
        return "--- A note that is about no single attempt"
    return f"--- {name}: {outcome_in_words(case.attempt)}\n{cost_in_words(case.attempt)}".strip()


def _gap(left_out: Sequence[Excerpt]) -> str:
    first, last = left_out[0].origin, left_out[-1].origin
    where = first if first == last else f"{first} to {last}"
    return f"[... left out: {sum(len(each.text) for each in left_out):,} characters of {where}]"


def _fitting(
    tasks: Sequence[Excerpts], attempts: Sequence[Excerpts], budget: int, attempt_budget: int
) -> set[Excerpt]:
    """Tasks are served first: an attempt cannot be judged without its task."""
    wanted = [min(each.size, attempt_budget) for each in attempts]
    task_room = max(int(budget * TASKS_SHARE), budget - sum(wanted))
    shares = fair_shares([each.size for each in tasks], task_room)
    shares += fair_shares(wanted, budget - sum(shares))
    parts = zip([*tasks, *attempts], shares, strict=True)
    return {excerpt for excerpts, share in parts for excerpt in excerpts.within(share)}


def _split_prompts(cases: Sequence[Case], size: int) -> tuple[list[Excerpts], list[list[Excerpt]]]:
    """Return what the application's prompts share, and what each case's alone held."""
    by_name: dict[str, dict[int, str]] = defaultdict(dict)
    for position, case in enumerate(cases):
        for prompt in case.attempt.prompts if case.attempt else ():
            text = prompt.text.replace(case.statement.strip() or PLACEHOLDER, "[the task]")
            if text != "[the task]":
                name = f"{prompt.role} prompt" + (f' of "{prompt.step}"' if prompt.step else "")
                by_name[name][position] = f"{by_name[name].get(position, '')}\n{text}".strip()
    templates = []
    given: list[list[Excerpt]] = [[] for _ in cases]
    for name, texts in by_name.items():
        template, rests = split_template(list(texts.values()))
        if template:
            templates.append(text_excerpts(f"the application's {name}", template, size))
        first_with: dict[str, int] = {}
        for position, rest in zip(texts, rests, strict=True):
            first = first_with.setdefault(rest, position)
            own = f"[the same as in attempt {first + 1}]" if rest and first < position else rest
            given[position] += split(f"in the {name}", own, size)
    return templates, given
