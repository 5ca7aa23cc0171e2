"""`ctx.phases`: the built-in knowledge phases, for strategies to call.

A forum's posts become readable when their round has finished.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from ksi.errors import InternalError, KsiError, ModelError, PluginError
from ksi.knowledge.forums import Author, PeerFinder, write_cross_task_post, write_task_post
from ksi.knowledge.structured import StructuredCaller
from ksi.memory.records import Forum, Post
from ksi.memory.steps import seeded_key
from ksi.models import TaskTrace
from ksi.orchestrator.budget import UnitMeter
from ksi.orchestrator.learning.distillation import distil_lessons
from ksi.orchestrator.learning.state import GenerationState
from ksi.orchestrator.learning.trials import try_lessons
from ksi.orchestrator.run import Run
from ksi.text import describe

log = logging.getLogger(__name__)

Writer = Callable[[StructuredCaller, Author, int], Post | None]


class Phases:
    """`traces` only say which attempts take part. Their content is read through the gate."""

    def __init__(self, state: GenerationState) -> None:
        self._state = state

    def per_task_forum(self, generation: int, traces: Iterable[TaskTrace]) -> None:
        authors = self._authors(traces)
        with self._phase("the task forum", generation):
            _hold_task_forum(self._state, authors)

    def cross_task_forum(self, *, generation: int, traces: Iterable[TaskTrace]) -> None:
        authors = self._authors(traces)
        with self._phase("the cross-task forum", generation):
            _hold_cross_task_forum(self._state, authors)

    def distill(self, *, generation: int, task_ids: Iterable[str]) -> None:
        task_ids = sorted(task_ids)
        with self._phase("distillation", generation):
            if self._state.run.config.distill_enabled:
                distil_lessons(self._state, task_ids)

    def try_lessons(self, *, generation: int) -> bool:
        """Race candidates, and keep those that gain. Returns whether more trials could gain."""
        with self._phase("the trials", generation):
            return self._state.run.config.distill_enabled and try_lessons(self._state)

    def seed_next_generation(self, generation: int) -> None:
        """Let the next generation's agents have the lessons."""
        with self._phase("seeding", generation):
            self._state.run.experiment.steps.put(seeded_key(generation), True)

    def _authors(self, traces: Iterable[TaskTrace]) -> list[Author]:
        chosen = {trace.task_id for trace in traces}
        return [author for task_id, author in self._state.authors.items() if task_id in chosen]

    @contextmanager
    def _phase(self, name: str, generation: int) -> Iterator[None]:
        """Check the generation, and report a bug in the phase as KSI's, not as the strategy's."""
        if generation != self._state.generation:
            raise PluginError(
                f"a phase was called for generation {generation} in {self._state.generation}"
            )
        try:
            yield
        except KsiError:
            raise
        except Exception as error:
            raise InternalError(
                f"a bug in KSI stopped {name}: {describe(error)} (-v shows where it arose)"
            ) from error


def _hold_task_forum(state: GenerationState, authors: Sequence[Author]) -> None:
    config = state.run.config

    def write(caller: StructuredCaller, author: Author, round: int) -> Post | None:
        earlier = state.run.experiment.posts.before(state.generation, author.task.id)
        fresh = state.thread(author.task.id, "task")
        if round > 1 and not fresh:
            return None
        thread = [post for post in earlier if post.forum == "task"] + fresh
        return write_task_post(caller, state.whole(author), round, thread)

    for round in range(1, config.per_task_forum_rounds + 1):
        _hold_round(state, "task", round, authors, write, config.forum_timeout_sec)


def _hold_cross_task_forum(state: GenerationState, authors: Sequence[Author]) -> None:
    run = state.run

    def write(
        finder: PeerFinder, caller: StructuredCaller, author: Author, round: int
    ) -> Post | None:
        case = state.case_of(state.attempts[author.task.id], whole=round == 1)
        author = replace(author, case=state.with_posts(case))
        # Where a later round compares the findings, the first are made independently.
        is_alone = round == 1 < run.config.cross_task_forum_rounds
        posts = [] if is_alone else finder.peers(author, caller.limits.peers)
        peers = [replace(state.authors[e.task_id].case, posts=[e]) for e in posts if e.task_id]
        if round > 1 and not peers:
            return None
        return write_cross_task_post(caller, author, round, peers)

    for round in range(1, run.config.cross_task_forum_rounds + 1):
        latest = [post for each in authors for post in state.with_posts(each.case).posts[-1:]]
        writer = partial(write, PeerFinder(latest, run.experiment.tasks.by_id, run.build_index))
        timeout_sec = run.config.cross_task_forum_timeout_sec
        _hold_round(state, "cross_task", round, authors, writer, timeout_sec)


def _hold_round(
    state: GenerationState,
    forum: Forum,
    round: int,
    authors: Sequence[Author],
    write: Writer,
    timeout_sec: float,
) -> None:
    run, phase = state.run, f"{forum}_forum"
    posts, steps = run.experiment.posts, run.experiment.steps

    def post_once(author: Author) -> Post | None:
        post_id = author.post_id(forum, round)
        passed = f"nothing-to-add/{post_id}"
        if (stored := posts.get(post_id)) or steps.is_dropped(post_id) or steps.has(passed):
            return stored
        meter = run.meter(state.generation, phase, author.task.agent_id)
        caller = partial(run.structured_caller, meter, timeout_sec=timeout_sec)
        try:
            post = run.refitting(lambda: write(caller(), author, round))
        except ModelError as error:
            log.warning("dropped a post on %s: %s", author.task.id, error)
            steps.drop(post_id, state.generation, phase, str(error))
            return None
        if post:
            posts.add(post)
            _announce(run, post, meter)
        elif meter.spend.calls:
            steps.put(passed, True)
        return posts.get(post_id)

    written = [post for post in run.phase(phase, post_once, authors, run.knowledge_workers) if post]
    state.publish(written)


def _announce(run: Run, post: Post, meter: UnitMeter) -> None:
    run.observers.on_forum_message(
        generation=post.generation,
        round_num=post.round,
        agent_id=meter.account.agent_id,
        message_type=f"{post.forum}_post",
        content_json=post.model_dump(mode="json"),
        token_usage=meter.usage.to_dict(),
    )
