"""Anthropic's Messages API, with prompt caching."""

import json
import re
from collections.abc import Mapping, Sequence, Set
from typing import ClassVar

from ksi.llm.chat import ChatRequest, Reply, StopReason, ToolCall, Turn, UserTurn
from ksi.llm.hosted import HostedModel, non_blank, strict_schema
from ksi.llm.thinking import split_thinking
from ksi.text.json_values import Json, json_object

_CACHE = {"cache_control": {"type": "ephemeral"}}
_FIXED_SAMPLING = re.compile(r"claude-[a-z]+-(4-[7-9]|[5-9])")
# These take a budget for their thinking, and no effort.
_BUDGET_ONLY = re.compile(r"claude-(3|(haiku|sonnet|opus)-4(-[015]\b|-\d{8}|@|$))")
_THINKING_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_000}
_LARGEST_THINKING_BUDGET = 24_000
_THINKING_ON, _THINKING_OFF = ("adaptive", "enabled"), ("disabled", "between_tools")
_REFUSES_THINKING = r"thinking\.type|adaptive thinking|^thinking:|not support.{0,12} thinking"
_STOPS: dict[str, StopReason] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    "schema_enforcement_failed": "refusal",
}


class AnthropicModel(HostedModel):
    protocol = "messages"
    optional: ClassVar[Mapping[str, str]] = {
        **{f"thinking_{kind}": _REFUSES_THINKING for kind in (*_THINKING_ON, *_THINKING_OFF)},
        "temperature": "temperature",
        "effort": "effort",
        "schema": r"schema|output.format|output_config|grammar|structured output",
        "old_reasoning": r"thinking`? block",
    }

    def _body(self, request: ChatRequest, without: Set[str]) -> Json:
        messages = self._messages(request.turns, "old_reasoning" in without)
        # Writing to the cache costs extra, which a lone question never earns back.
        if request.tools or len(messages) > 1:
            # The earlier mark finds the last request's entry, however many blocks came since.
            for message in [each for each in messages if each["role"] == "user"][-2:]:
                message["content"][-1] |= _CACHE
        if request.shared_chars:
            _mark_shared_start(messages[0]["content"], request.shared_chars)
        body = {"model": self.model, "max_tokens": request.max_output_tokens, "messages": messages}
        if request.system.strip():
            body["system"] = [{"type": "text", "text": request.system, **_CACHE}]
        if request.tools:
            body["tools"] = [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "input_schema": tool.parameters,
                }
                for tool in request.tools
            ]
        if thinking := self._thinking(request, without):
            body["thinking"] = thinking
        kind = thinking.get("type")
        samples = "temperature" not in without and not _FIXED_SAMPLING.search(self.model)
        if request.temperature is not None and samples and kind not in _THINKING_ON:
            body["temperature"] = min(request.temperature, 1.0)
        if config := self._output_config(request, without, kind):
            body["output_config"] = config
        return body

    def _thinking(self, request: ChatRequest, without: Set[str]) -> Json:
        """The first way that the model takes to switch its thinking on, or off for `none`."""
        effort = self.reasoning_effort
        kinds: Sequence[str] = _THINKING_OFF if effort == "none" else _THINKING_ON
        if effort != "none" and _BUDGET_ONLY.search(self.model):
            kinds = ["enabled"]
        kind = next((each for each in kinds if effort and f"thinking_{each}" not in without), None)
        if kind != "enabled":
            return {"type": kind} if kind else {}
        # The budget is part of the reply's limit, and the answer needs the rest.
        budget = min(thinking_budget(effort), request.max_output_tokens * 3 // 4)
        is_enough = budget >= thinking_budget("minimal")
        return {"type": kind, "budget_tokens": budget} if is_enough else {}

    def _output_config(self, request: ChatRequest, without: Set[str], thinking: str | None) -> Json:
        config: Json = {}
        takes_effort = "effort" not in without and not _BUDGET_ONLY.search(self.model)
        if self.reasoning_effort and takes_effort and thinking in ("adaptive", None):
            config["effort"] = claude_effort(self.reasoning_effort)
        if request.json_schema and "schema" not in without:
            schema = strict_schema(request.json_schema["schema"])
            config["format"] = {"type": "json_schema", "schema": schema}
        return config

    def _messages(self, turns: Sequence[Turn], drop_thinking: bool) -> list[Json]:
        # A thinking block is valid only after the very history that it was written for. Once old
        # blocks had to be dropped, they stay dropped, and so the newer ones stay valid.
        kept = [{} if drop_thinking else self._kept(turn) for turn in turns]
        start = max((index for index, each in enumerate(kept) if each.get("restart")), default=0)
        messages = []
        for index, turn in enumerate(turns):
            if isinstance(turn, UserTurn):
                messages.append({"role": "user", "content": _user_blocks(turn)})
            else:
                blocks = kept[index].get("blocks") if index >= start else None
                messages.append({"role": "assistant", "content": blocks or _reply_blocks(turn)})
        return messages

    def _reply(self, response: Json, request: ChatRequest, without: Set[str]) -> Reply:
        stop = _STOPS.get(response.get("stop_reason", ""), "end")
        blocks = [b for b in response["content"] if b["type"] != "text" or b["text"].strip()]
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        calls = tuple(
            ToolCall(block["id"], block["name"], json.dumps(block["input"], ensure_ascii=False))
            for block in blocks
            if block["type"] == "tool_use"
        )
        thought = any("thinking" in block["type"] for block in blocks)
        # Other servers speak this protocol too.
        thinking, text = ("", text) if thought else split_thinking(text)
        reply = Reply(text, calls, stop, thought=thought or bool(thinking.strip()))
        restart = "old_reasoning" in without
        if (thought or restart) and (text or calls):
            return self._keep(reply, blocks=blocks, restart=restart)
        return reply


def claude_effort(effort: str) -> str:
    """Claude's name for a `REASONING_EFFORT`. It has none below `low`."""
    return "low" if effort in ("none", "minimal") else effort


def thinking_budget(effort: str) -> int:
    """The tokens of thinking that a `REASONING_EFFORT` stands for, where a budget is needed."""
    return 0 if effort == "none" else _THINKING_BUDGETS.get(effort, _LARGEST_THINKING_BUDGET)


def _mark_shared_start(blocks: list[Json], chars: int) -> None:
    """A cache entry can end only where a block does."""
    text = blocks[0].get("text", "")
    if text[chars:].strip():
        blocks[:1] = [
            {"type": "text", "text": text[:chars], **_CACHE},
            blocks[0] | {"text": text[chars:]},
        ]


def _user_blocks(turn: UserTurn) -> list[Json]:
    blocks: list[Json] = [
        {
            "type": "tool_result",
            "tool_use_id": result.call_id,
            "content": non_blank(result.content),
            "is_error": result.is_error,
        }
        for result in turn.results
    ]
    if turn.text.strip() or not blocks:
        blocks.append({"type": "text", "text": non_blank(turn.text)})
    return blocks


def _reply_blocks(reply: Reply) -> list[Json]:
    blocks: list[Json] = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": json_object(call.arguments)}
        for call in reply.tool_calls
    ]
    if reply.text.strip() or not blocks:
        blocks.insert(0, {"type": "text", "text": non_blank(reply.text)})
    return blocks
