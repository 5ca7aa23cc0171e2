"""Lets any `LLMCaller` stand where a `ChatModel` is needed."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ksi.errors import KsiError, ModelError, PluginError, TransientError
from ksi.llm.chat import ChatModel, ChatRequest, Reply, Turn, UserTurn
from ksi.llm.thinking import ReplyRoom, room_for_reply, split_thinking
from ksi.plugins.calling import accepted, call_accepting
from ksi.protocols import LLMCaller, Meter
from ksi.text import USUAL_CONTEXT_TOKENS, describe, well_formed
from ksi.tokens import Charge, LLMResponse, TokenUsage


class _Disconnected(ModelError, TransientError):
    """It costs a knowledge call its reply, and has an attempt tried again."""


def as_chat_model(caller: LLMCaller, max_output_tokens: int | None = None) -> ChatModel:
    """A `ChatModel` as it is, and any other caller wrapped as one that has no tools."""
    if isinstance(caller, ChatModel):
        return caller
    if not callable(getattr(caller, "call", None)):
        raise PluginError(f"{type(caller).__name__} is no LLMCaller: it has no call method")
    return _CallerModel(caller, max_output_tokens)


class _CallerModel(ChatModel):
    supports_tools = False

    def __init__(self, caller: LLMCaller, limit: int | None, model: str | None = None) -> None:
        self._caller = caller
        self._limit = limit
        self._model = model
        names = (model, getattr(caller, "name", None), getattr(caller, "model", None))
        self.name = next((name for name in names if name and isinstance(name, str)), "")
        context = getattr(caller, "context_tokens", None)
        known = context if isinstance(context, int) else 0
        self.context_tokens = known or USUAL_CONTEXT_TOKENS
        self.supports_json_schema = bool(getattr(caller, "supports_json_schema", False))
        self._room = ReplyRoom("", "", limit)

    def sibling(self, name: str) -> ChatModel:
        return _CallerModel(self._caller, self._limit, name)

    def chat(self, request: ChatRequest, meter: Meter) -> Reply:
        takes_a_limit = accepted(self._caller.call, {"max_tokens": request.max_output_tokens})
        if not (request.room_to_think and takes_a_limit):
            return self._call(request, meter)
        return self._room.ask(request, self._fitted, lambda it: self._call(self._fitted(it), meter))

    def _fitted(self, request: ChatRequest) -> ChatRequest:
        room = room_for_reply(request, self.context_tokens)
        return replace(request, max_output_tokens=min(request.max_output_tokens, room))

    def _call(self, request: ChatRequest, meter: Meter) -> Reply:
        meter.check()
        offered: dict[str, Any] = {
            "json_schema": request.json_schema if self.supports_json_schema else None,
            "max_tokens": request.max_output_tokens,
            "temperature": request.temperature,
            "seed": request.seed,
            "model": self._model,
        }
        given = {name: value for name, value in offered.items() if value is not None}
        method = f"{type(self._caller).__name__}.call"
        try:
            user = _flatten(request.turns)
            response = call_accepting(self._caller.call, system=request.system, user=user, **given)
        except KsiError:
            raise
        except Exception as error:
            kind = _Disconnected if isinstance(error, ConnectionError) else ModelError
            raise kind(f"{method} failed: {describe(error)}") from error
        if not isinstance(response, LLMResponse) or not isinstance(response.usage, TokenUsage):
            raise PluginError(
                f"{method} must return an LLMResponse with a TokenUsage, not {response!r:.200}"
            )
        meter.charge(Charge(response.usage, self.name))
        text = response.text or _as_json(response.parsed)
        if not isinstance(text, str):
            raise PluginError(f"{method} must return its text as a str, not {text!r:.200}")
        thinking, answer = split_thinking(text)
        return Reply(
            well_formed(answer),
            stop="length" if response.truncated else "end",
            usage=response.usage,
            # A caller's longest reply is unknown, so only a cut-off may earn it more room.
            thought=response.truncated and bool(thinking.strip()),
        )


def _as_json(parsed: Any) -> str:
    if parsed is None:
        return ""
    from pydantic_core import to_jsonable_python

    return json.dumps(to_jsonable_python(parsed, fallback=str), ensure_ascii=False)


def _flatten(turns: Sequence[Turn]) -> str:
    if len(turns) == 1:
        return _said(turns[0])
    return "\n\n".join(
        f"[{'user' if isinstance(turn, UserTurn) else 'assistant'}]\n{_said(turn)}"
        for turn in turns
    )


def _said(turn: Turn) -> str:
    if isinstance(turn, UserTurn):
        parts = [*(result.content for result in turn.results), turn.text]
    else:
        parts = [turn.text, *(f"{call.name}({call.arguments})" for call in turn.tool_calls)]
    return "\n".join(part for part in parts if part)
