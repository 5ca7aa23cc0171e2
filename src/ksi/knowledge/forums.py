"""The two forums: each attempt reflects on itself, then tells the others what should transfer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase

from ksi.knowledge.cases import Case
from ksi.knowledge.learner import background_of
from ksi.knowledge.limits import take
from ksi.knowledge.reading import POST, render_cases
from ksi.knowledge.reply_shapes import CrossTaskAnswer, CrossTaskPost, TaskPost
from ksi.knowledge.structured import StructuredCaller
from ksi.memory.records import Evidence, Forum, Post
from ksi.memory.search import IndexBuilder
from ksi.memory.tasks import StoredTask

_EARLIER_POSTS, _BRIEF_CHARS = 6, 500


@dataclass(frozen=True)
class Author:
    """An attempt that takes part in the forums."""

    task: StoredTask
    generation: int
    case: Case

    def post_id(self, forum: Forum, round: int) -> str:
        # Task ids can give an answer away, so nothing that a model may read is built from them.
        return f"g{self.generation}-{forum}-r{round}-{self.task.agent_id}"


def write_task_post(
    caller: StructuredCaller, author: Author, round: int, thread: Sequence[Post]
) -> Post | None:
    """Ask for a post on the author's attempt. Return None if it has nothing to add.

    `thread` holds the earlier posts on this task, oldest first.
    """
    limits = caller.limits
    # An earlier attempt's excerpts would read as facts about this one.
    posts = [
        post if post.generation == author.generation else _from_earlier_attempt(post)
        for post in thread[-_EARLIER_POSTS:]
    ]
    reading = render_cases(
        [replace(author.case, posts=posts)],
        limits.cases,
        numbered=True,
        number_all=True,
        post_budget=limits.posts + limits.lessons,
        names=["The attempt"],
    )
    previous = thread[-1] if thread and round > 1 else None
    reply = caller.ask(
        "task_post",
        TaskPost,
        background=background_of([author.case], limits),
        case=reading.text,
        excerpts=reading.excerpts,
        answering=previous is not None,
    )
    if not reply.assumption:
        return None
    return _post(author, "task", round, reply, reading.excerpts, previous)


def write_cross_task_post(
    caller: StructuredCaller, author: Author, round: int, peers: Sequence[Case]
) -> Post | None:
    """Ask for a finding that should transfer. Return None if the author has nothing to add.

    The author's case holds its own posts, and each of the `peers` the post that may be answered.
    """
    limits = caller.limits
    own = author.case if round == 1 else _in_brief(author.case, limits.reread // 2)
    reading = render_cases(
        [own, *(_in_brief(each, limits.reread // 2) for each in peers)],
        limits.cases,
        numbered=True,
        number_all=True,
        post_budget=limits.posts + limits.lessons,
        attempt_budget=limits.reread if own.posts else None,
        names=["Your attempt", *(f"Peer {letter}" for letter in ascii_uppercase[: len(peers)])],
    )
    reply = caller.ask(
        "cross_task_post",
        CrossTaskAnswer if round > 1 else CrossTaskPost,
        background=background_of([author.case], limits),
        cases=reading.text,
        excerpts=reading.excerpts,
        peers=peers,
        answering=round > 1,
    )
    if not reply.claim:
        return None
    number = reply.reply_to if isinstance(reply, CrossTaskAnswer) else 0
    cited = dict(enumerate(reading.excerpts, 1)).get(number)
    posts = (post for peer in peers for post in peer.posts)
    answered = next((post for post in posts if cited and post.task_id == cited.task_id), None)
    return _post(author, "cross_task", round, reply, reading.excerpts, answered)


class PeerFinder:
    """Finds, among the posts of finished rounds, those most relevant to an author."""

    def __init__(
        self, posts: Sequence[Post], tasks: dict[str, StoredTask], build_index: IndexBuilder
    ) -> None:
        self._posts = posts
        self._index = build_index(
            f"{_searchable(post)}\n{tasks[post.task_id].visible_text if post.task_id else ''}"
            for post in posts
        )

    def peers(self, author: Author, count: int) -> list[Post]:
        query = "\n".join([*map(_searchable, author.case.posts[-1:]), author.task.visible_text])
        # Neighbours fill up a short list, so that authors without a match read different posts.
        neighbours = range(author.task.position, author.task.position + count + 1)
        positions = self._index.search(query, count + 1)
        positions += [each % len(self._posts) for each in neighbours if self._posts]
        found = (self._posts[position] for position in dict.fromkeys(positions))
        return [post for post in found if post.task_id != author.task.id][:count]


def _searchable(post: Post) -> str:
    return "\n".join([*post.content.values(), *(each.quote for each in post.evidence)])


def _from_earlier_attempt(post: Post) -> Post:
    content = {"about": f"an earlier attempt, in generation {post.generation}", **post.content}
    return post.model_copy(update={"content": content, "evidence": ()})


def _in_brief(case: Case, evidence_chars: int) -> Case:
    """Keep the task, the outcome, a short verdict, and each post with its strongest evidence."""
    if (attempt := case.attempt) is None:
        return case
    texts = {"answer": attempt.answer, "feedback": attempt.feedback}
    short = {name: text if len(text) <= _BRIEF_CHARS else "" for name, text in texts.items()}
    bare = {"steps": (), "summary": "", "diff": "", "prompts": (), **short}
    posts = [_with_strongest_evidence(post, evidence_chars) for post in case.posts]
    return replace(case, attempt=attempt.model_copy(update=bare), reference="", posts=posts)


def _with_strongest_evidence(post: Post, chars: int) -> Post:
    evidence = take(post.evidence, chars, lambda each: len(each.quote))
    return post.model_copy(update={"evidence": tuple(evidence)})


def _post(
    author: Author,
    forum: Forum,
    round: int,
    reply: TaskPost | CrossTaskPost,
    excerpts: Sequence[Evidence],
    answered: Post | None,
) -> Post:
    post_id = author.post_id(forum, round)
    cited = [excerpts[number - 1] for number in dict.fromkeys(reply.evidence)]
    unused = set() if answered else {"stance"}
    content = reply.model_dump(exclude={"evidence", "reply_to", *unused})
    return Post(
        id=post_id,
        generation=author.generation,
        forum=forum,
        round=round,
        task_id=author.task.id,
        content=content if cited else content | {"confidence": "low"},
        evidence=tuple(
            each if each.origin == POST else each.model_copy(update={"post_id": post_id})
            for each in cited
        ),
        reply_to=answered.id if answered else None,
    )
