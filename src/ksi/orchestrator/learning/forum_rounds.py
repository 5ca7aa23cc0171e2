"""Holds the rounds of both forums. A round's posts become readable when it has finished."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

from ksi.errors import ModelError
from ksi.knowledge.forums import Author, PeerFinder, write_cross_task_post, write_task_post
from ksi.knowledge.scribe import Scribe
from ksi.memory.records import Forum, Post
from ksi.orchestrator.learning.board import Board
from ksi.orchestrator.run import UnitMeter

log = logging.getLogger(__name__)

Writer = Callable[[Scribe, Author, int], Post | None]


def hold_task_forum(board: Board, authors: Sequence[Author]) -> None:
    config = board.run.config

    def write(scribe: Scribe, author: Author, round: int) -> Post | None:
        earlier = board.run.experiment.posts.before(board.generation, author.task.id)
        fresh = board.thread(author.task.id, "task")
        if round > 1 and not fresh:
            return None
        thread = [post for post in earlier if post.forum == "task"] + fresh
        return write_task_post(scribe, author, round, thread)

    for round in range(1, config.per_task_forum_rounds + 1):
        _hold_round(board, "task", round, authors, write, config.forum_timeout_sec)


def hold_cross_task_forum(board: Board, authors: Sequence[Author]) -> None:
    run = board.run

    def write(finder: PeerFinder, scribe: Scribe, author: Author, round: int) -> Post | None:
        task_id = author.task.id
        mine = board.thread(task_id, "cross_task") or board.thread(task_id, "task")
        own = mine[-1] if mine else None
        peers = finder.peers(author, own, run.budget.peers)
        if round > 1 and not peers:
            return None
        return write_cross_task_post(scribe, author, round, own, peers)

    previous = [post for each in authors for post in board.thread(each.task.id, "task")[-1:]]
    for round in range(1, run.config.cross_task_forum_rounds + 1):
        writer = partial(write, PeerFinder(previous, run.experiment.tasks.by_id, run.build_index))
        timeout_sec = run.config.cross_task_forum_timeout_sec
        previous = _hold_round(board, "cross_task", round, authors, writer, timeout_sec)


def _hold_round(
    board: Board,
    forum: Forum,
    round: int,
    authors: Sequence[Author],
    write: Writer,
    timeout_sec: float,
) -> list[Post]:
    run, phase = board.run, f"{forum}_forum"
    posts, steps = run.experiment.posts, run.experiment.steps

    def post_once(author: Author) -> Post | None:
        post_id = author.post_id(forum, round)
        if (stored := posts.get(post_id)) or steps.is_dropped(post_id):
            return stored
        meter = UnitMeter(run, board.generation, phase, author.task.agent_id)
        try:
            post = write(run.scribe(meter, timeout_sec=timeout_sec), author, round)
        except ModelError as error:
            log.warning("dropped a post on %s: %s", author.task.id, error)
            steps.drop(post_id, board.generation, phase, str(error))
            return None
        if post:
            posts.add(post)
            _announce(post, meter)
        return posts.get(post_id)

    written = [post for post in run.phase(phase, post_once, authors, run.knowledge_workers) if post]
    board.publish(written)
    return written


def _announce(post: Post, meter: UnitMeter) -> None:
    meter.run.observers.on_forum_message(
        generation=post.generation,
        round_num=post.round,
        agent_id=meter.agent_id,
        message_type=f"{post.forum}_post",
        content_json=post.model_dump(mode="json"),
        token_usage=meter.usage.to_dict(),
    )
