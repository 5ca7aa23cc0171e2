"""A typed model call: validated against a schema, repaired once, and otherwise dropped."""

from collections.abc import Callable, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from ksi.errors import ModelError
from ksi.knowledge.limits import PromptLimits
from ksi.knowledge.reply_shapes import json_schema_of
from ksi.llm.chat import ChatModel, ChatRequest, Reply, UserTurn, find_json_object
from ksi.protocols import Meter
from ksi.text import clip
from ksi.text.redaction import scrub
from ksi.text.templates import render

ReplyT = TypeVar("ReplyT", bound=BaseModel)

_REPEATED_CHARS = 12_000


class UnusableReply(ModelError):
    """A reply was paid for, and cannot be used."""


@dataclass(frozen=True)
class StructuredCaller:
    model: ChatModel
    meter: Meter
    limits: PromptLimits
    temperature: float = 0.0
    seed: int = 0
    timeout_sec: float | None = None

    def ask(self, prompt: str, reply_type: type[ReplyT], /, **variables: Any) -> ReplyT:
        """Fill the templates named `prompt`. The reply may cite any list among the variables."""
        return self.ask_until_complete(prompt, reply_type, lambda replies: (), **variables)[0]

    def ask_until_complete(
        self,
        prompt: str,
        reply_type: type[ReplyT],
        missing: Callable[[list[ReplyT]], Sequence[object]],
        /,
        **variables: Any,
    ) -> list[ReplyT]:
        """As `ask`. Further replies are asked for what is `missing`, while each supplies some."""
        counts = {name: len(value) for name, value in variables.items() if isinstance(value, Sized)}
        request = self._request(prompt, reply_type, counts, variables)
        reply = self.model.chat(request, self.meter)

        def again(template: str, **about: object) -> ReplyT:
            nonlocal request, reply
            said = Reply(clip(reply.text, _REPEATED_CHARS) or "(nothing)")
            turns = [*request.turns, said, UserTurn(render(__package__, template, **about))]
            request = replace(request, turns=turns)
            reply = self.model.chat(request, self.meter)
            return _validated(reply, reply_type, counts)

        try:
            replies = [_validated(reply, reply_type, counts)]
        except UnusableReply as problem:
            if _is_all_thinking(reply):
                raise  # A repair would have no more room, and would cost as much again.
            return [again("repair.j2", problem=problem)]
        asked: Sequence[object] = ()
        with suppress(UnusableReply):
            while (statements := missing(replies)) and statements != asked:
                replies.append(again("left_out.j2", statements=statements))
                asked = statements
        return replies

    def _request(
        self,
        prompt: str,
        reply_type: type[BaseModel],
        counts: dict[str, int],
        variables: dict[str, Any],
    ) -> ChatRequest:
        name = self.limits.prompt_folder + prompt
        schema = json_schema_of(reply_type, counts, self.limits.reply_field)
        return ChatRequest(
            system=scrub(render(__package__, f"{name}.system.j2", **variables)),
            turns=[UserTurn(scrub(render(__package__, f"{name}.user.j2", **variables)))],
            json_schema=schema if self.model.supports_json_schema else None,
            max_output_tokens=self.limits.reply_tokens,
            temperature=self.temperature,
            seed=self.seed,
            timeout_sec=self.timeout_sec or None,
            room_to_think=True,
        )


def _is_all_thinking(reply: Reply) -> bool:
    return reply.stop == "length" and not reply.text.strip()


def _validated(reply: Reply, reply_type: type[ReplyT], counts: dict[str, int]) -> ReplyT:
    if _is_all_thinking(reply):
        raise UnusableReply(
            "the model spent its whole reply limit on thinking; "
            "raise --max-output-tokens, or lower REASONING_EFFORT"
        )
    if reply.stop == "length":
        raise UnusableReply("it was cut off at the token limit; write less")
    found = find_json_object(reply.text)
    if found is None:
        raise UnusableReply("it holds no JSON object")
    try:
        return reply_type.model_validate(found, context=counts)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
        raise UnusableReply("; ".join(problems)) from error
