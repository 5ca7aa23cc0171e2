"""The two forums: each attempt reflects on itself, then tells the others what should transfer."""

from collections.abc import Sequence
from dataclasses import dataclass

from ksi.knowledge.cases import Case
from ksi.knowledge.excerpts import distinct, fitting, outcome_in_words
from ksi.knowledge.learner import Learner
from ksi.knowledge.limits import take
from ksi.knowledge.reply_shapes import CrossTaskAnswer, CrossTaskPost, TaskPost
from ksi.knowledge.structured import StructuredCaller
from ksi.memory.records import Evidence, Forum, Post
from ksi.memory.search import IndexBuilder
from ksi.memory.tasks import StoredTask
from ksi.text import clip

_MOST_CITATIONS = 4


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
    learner: Learner, caller: StructuredCaller, author: Author, round: int, thread: Sequence[Post]
) -> Post:
    """`thread` holds the earlier posts on this task, oldest first."""
    limits = caller.limits
    excerpts = learner.excerpts(author.case, limits.excerpts)
    previous = thread[-1] if thread and round > 1 else None
    recent = (clip(post.text, limits.post) for post in reversed(thread[-6:]))
    history = take(recent, max(limits.history, limits.post if previous else 0), len)
    reply = caller.ask(
        "task_post",
        TaskPost,
        background=author.case.background,
        statement=clip(author.task.statement, limits.statement),
        outcome=outcome_in_words(author.case.attempt),
        history=history[::-1],
        excerpts=excerpts,
        answering=previous is not None,
    )
    return _post(author, "task", round, reply, excerpts, previous)


def write_cross_task_post(
    learner: Learner,
    caller: StructuredCaller,
    author: Author,
    round: int,
    own: Post | None,
    peers: Sequence[Post],
) -> Post:
    """`own` is the author's latest post. From round 2 on, the new one answers a peer's."""
    limits = caller.limits
    excerpts = _cross_task_excerpts(learner, author.case, own, peers)
    reply = caller.ask(
        "cross_task_post",
        CrossTaskAnswer if round > 1 else CrossTaskPost,
        background=author.case.background,
        statement=clip(author.task.statement, limits.brief_statement),
        outcome=outcome_in_words(author.case.attempt),
        own_post=clip(own.text, limits.post) if own else "",
        peers=[clip(post.text, limits.post) for post in peers],
        excerpts=excerpts,
        own_task_id=author.task.id,
        answering=round > 1,
    )
    answered = peers[reply.reply_to - 1] if isinstance(reply, CrossTaskAnswer) else None
    return _post(author, "cross_task", round, reply, excerpts, answered)


class PeerFinder:
    """Finds, among the posts of one finished round, those most relevant to an author."""

    def __init__(
        self, posts: Sequence[Post], tasks: dict[str, StoredTask], build_index: IndexBuilder
    ) -> None:
        self._posts = posts
        self._index = build_index(
            f"{_searchable(post)}\n{tasks[post.task_id].visible_text if post.task_id else ''}"
            for post in posts
        )

    def peers(self, author: Author, own: Post | None, count: int) -> list[Post]:
        query = f"{_searchable(own) if own else ''}\n{author.task.visible_text}"
        # Neighbours fill up a short list, so that authors without a match read different posts.
        neighbours = range(author.task.position, author.task.position + count + 1)
        positions = self._index.search(query, count + 1)
        positions += [each % len(self._posts) for each in neighbours if self._posts]
        found = (self._posts[position] for position in dict.fromkeys(positions))
        return [post for post in found if post.task_id != author.task.id][:count]


def _searchable(post: Post) -> str:
    return "\n".join([*post.content.values(), *(each.quote for each in post.evidence)])


def _cross_task_excerpts(
    learner: Learner, case: Case, own: Post | None, peers: Sequence[Post]
) -> list[Evidence]:
    limits, cited = learner.limits, own.evidence if own else ()
    mine = distinct([*cited, *learner.excerpts(case, limits.own_excerpts)])
    theirs = [post.evidence[0] for post in peers if post.evidence][: limits.peer_excerpts]
    return distinct([*fitting(mine, limits.own_excerpts), *theirs])


def _post(
    author: Author,
    forum: Forum,
    round: int,
    reply: TaskPost | CrossTaskPost,
    excerpts: Sequence[Evidence],
    answered: Post | None,
) -> Post:
    post_id = author.post_id(forum, round)
    cited = distinct(excerpts[number - 1] for number in reply.evidence)[:_MOST_CITATIONS]
    content = reply.model_dump(exclude={"evidence", "reply_to"})
    return Post(
        id=post_id,
        generation=author.generation,
        forum=forum,
        round=round,
        task_id=author.task.id,
        content=content if cited else content | {"confidence": "low"},
        evidence=tuple(each.model_copy(update={"post_id": post_id}) for each in cited),
        reply_to=answered.id if answered else None,
    )
