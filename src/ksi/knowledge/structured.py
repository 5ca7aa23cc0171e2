"""A typed model call: validated against a schema, repaired once, and otherwise dropped."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from ksi.errors import ContentRefused, ModelError
from ksi.knowledge.limits import PromptLimits
from ksi.knowledge.reply_shapes import json_schema_of
from ksi.llm.chat import ChatModel, ChatRequest, Reply, UserTurn
from ksi.protocols import Meter
from ksi.text import clip
from ksi.text.json_values import read_json_object
from ksi.text.redaction import scrub
from ksi.text.templates import render

ReplyT = TypeVar("ReplyT", bound=BaseModel)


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

    def ask(
        self,
        prompt: str,
        reply_type: type[ReplyT],
        /,
        without_fields: Collection[str] = (),
        **variables: Any,
    ) -> ReplyT:
        """Make the call, and return its validated reply.

        Args:
            prompt: The name of a pair of templates, `NAME.system.j2` and `NAME.user.j2`.
            reply_type: The reply's shape. Its numbers refer to the lists among the variables.
            without_fields: Fields of the shape that the model is not asked for.
            **variables: What the templates are filled with, besides `limits`.
        """
        schema = json_schema_of(reply_type, without_fields)
        request = self._request(prompt, variables)
        if self.model.supports_json_schema:
            request = replace(request, json_schema=schema)
        reply = self.model.chat(request, self.meter)
        try:
            return _validated(reply, reply_type, variables)
        except UnusableReply as problem:
            if _is_all_thinking(reply):
                raise  # A repair would have no more room, and would cost as much again.
            said = Reply(clip(reply.text, self.limits.posts) or "(nothing)")
            repair = UserTurn(render(__package__, "repair.j2", problem=problem))
        request = replace(request, turns=[*request.turns, said, repair])
        return _validated(self.model.chat(request, self.meter), reply_type, variables)

    def ask_for_text(self, prompt: str, /, most_tokens: int | None = None, **variables: Any) -> str:
        """Make a call as `ask` does, whose reply is plain text of at most `most_tokens`."""
        limit = min(most_tokens or self.limits.reply_tokens, self.limits.reply_tokens)
        request = replace(self._request(prompt, variables), max_output_tokens=limit)
        return _finished_text(self.model.chat(request, self.meter))

    def _request(self, prompt: str, variables: dict[str, Any]) -> ChatRequest:
        system, user = (
            scrub(render(__package__, f"{prompt}.{role}.j2", limits=self.limits, **variables))
            for role in ("system", "user")
        )
        return ChatRequest(
            system=system,
            turns=[UserTurn(user)],
            max_output_tokens=self.limits.reply_tokens,
            temperature=self.temperature,
            seed=self.seed,
            timeout_sec=self.timeout_sec or None,
            room_to_think=True,
        )


def _is_all_thinking(reply: Reply) -> bool:
    return reply.stop == "length" and not reply.text.strip()


def _finished_text(reply: Reply) -> str:
    if reply.stop == "refusal":
        raise ContentRefused("the model refused the request's content")
    if _is_all_thinking(reply):
        raise UnusableReply(
            "the model spent its whole reply limit on thinking; "
            "raise --max-output-tokens, or lower --reasoning-effort"
        )
    if reply.stop == "length":
        raise UnusableReply("it was cut off at the token limit; write less")
    return reply.text.strip()


def _validated(reply: Reply, reply_type: type[ReplyT], variables: dict[str, Any]) -> ReplyT:
    text = _finished_text(reply)
    try:
        return reply_type.model_validate(read_json_object(text), context=variables)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
        raise UnusableReply("; ".join(problems)) from error
    except ValueError as error:
        raise UnusableReply(str(error)) from error
