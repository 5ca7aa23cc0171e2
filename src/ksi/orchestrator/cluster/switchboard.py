"""Carries a worker's questions to the driver, which Ray gives no address of its own."""

import asyncio
from collections import defaultdict
from typing import Any, NamedTuple

from ksi.errors import Cancelled, KsiError


class Question(NamedTuple):
    method: str
    arguments: tuple[Any, ...]


class Answer(NamedTuple):
    value: Any = None
    error: KsiError | None = None
    seconds_left: float | None = None


_HUNG_UP = Answer(error=Cancelled("the driver no longer waits for this job"))


class Switchboard:
    """A Ray actor on the driver's node. Each job has a line, with one question on it at a time."""

    def __init__(self) -> None:
        self._questions = defaultdict[int, asyncio.Queue[Question | None]](asyncio.Queue)
        self._answers = defaultdict[int, asyncio.Queue[Answer]](asyncio.Queue)
        self._closed: set[int] = set()

    async def ask(self, line: int, question: Question) -> Answer:
        if line in self._closed:
            return _HUNG_UP
        self._questions[line].put_nowait(question)
        return await self._answers[line].get()

    async def listen(self, line: int, answer: Answer | None) -> Question | None:
        """Answer the last question, and wait for the next."""
        if line in self._closed:
            return None
        if answer:
            self._answers[line].put_nowait(answer)
        return await self._questions[line].get()

    async def hang_up(self, line: int) -> None:
        self._closed.add(line)
        self._questions.pop(line, asyncio.Queue()).put_nowait(None)
        self._answers.pop(line, asyncio.Queue()).put_nowait(_HUNG_UP)
