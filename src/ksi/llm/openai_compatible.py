"""Chat Completions, as most hosts, gateways and local servers speak it."""

import json
from collections.abc import Mapping, Set
from typing import ClassVar

from ksi.llm.chat import ChatRequest, Reply, StopReason, ToolCall, UserTurn
from ksi.llm.hosted import HostedModel, grammar_schema, non_blank, schema_name
from ksi.llm.streams import text_of
from ksi.llm.thinking import is_opened_by_template, split_thinking
from ksi.llm.written_calls import find_written_calls, new_call_id
from ksi.text.json_values import Json, count, json_object

_REASONING_KEYS = ("reasoning_content", "reasoning_details", "reasoning")
_STOPS: dict[str, StopReason] = {
    "length": "length",
    "model_length": "length",
    "content_filter": "refusal",
}
_BROKEN_OFF = ("error", "abort", "aborted", "insufficient_system_resource")


class CompatibleModel(HostedModel):
    protocol = "chat"
    _starts_in_thought = False
    optional: ClassVar[Mapping[str, str]] = {
        "max_tokens": r"use .?max_completion_tokens|(unsupported|unknown) \w+: .?max_tokens",
        "max_completion_tokens": r"(extra|unrecognized|unknown).{0,80}max_completion_tokens",
        "temperature": "temperature",
        "seed": r"\bseed\b",
        "stream_options": r"stream_options|include_usage",
        "cache_marks": r"cache_control",
        "schema": r"schema|response.format|grammar|structured output",
        "json_mode": r"json|response.format",
        "template_switch": r"chat_template_kwargs",
        "effort": r"effort|not support thinking|reasoning is mandatory",
        "system_role": r"system (role|message).{0,30}not|instruction is not enabled|must alternate"
        r"|not support .system",
        "turns_lacking_reasoning": r"reasoning_content.{0,40}(passed back|missing)"
        r"|missing .?reasoning_content",
        "old_reasoning": r"reasoning|thinking`? block",
    }

    def _body(self, request: ChatRequest, without: Set[str]) -> Json:
        is_newer = "max_tokens" in without and "max_completion_tokens" not in without
        limit = "max_completion_tokens" if is_newer else "max_tokens"
        messages = self._messages(request, without)
        body: Json = {"model": self.model, "messages": messages, limit: request.max_output_tokens}
        if not without & {"stream", "stream_options"}:
            body["stream_options"] = {"include_usage": True}
        if request.tools:
            body["tools"] = [{"type": "function", "function": vars(tool)} for tool in request.tools]
        if wanted := self._response_format(request, without):
            body["response_format"] = wanted
        if request.temperature is not None and "temperature" not in without:
            body["temperature"] = request.temperature
        if request.seed is not None and "seed" not in without:
            body["seed"] = request.seed % 2**31
        return body | self._thinking_fields(without)

    def _response_format(self, request: ChatRequest, without: Set[str]) -> Json:
        if not request.json_schema:
            return {}
        if "schema" not in without:
            schema = grammar_schema(request.json_schema["schema"])
            named = {"name": schema_name(request.json_schema), "schema": schema}
            return {"type": "json_schema", "json_schema": named}
        # JSON mode is refused to a prompt that does not ask for JSON.
        asks = "json" in (request.system + request.turns[0].text).lower()
        offered = self.client.host.json_mode and "json_mode" not in without
        return {"type": "json_object"} if asks and offered else {}

    def _thinking_fields(self, without: Set[str]) -> Json:
        effort = self.reasoning_effort
        fields = {"reasoning_effort": effort} if effort else {}
        if effort == "none":
            fields = dict(self.client.host.no_thinking)
        if "effort" in without:
            fields.pop("reasoning_effort", None)
        if "template_switch" in without:
            fields.pop("chat_template_kwargs", None)
        return fields

    def _messages(self, request: ChatRequest, without: Set[str]) -> list[Json]:
        messages: list[Json] = []
        for turn in request.turns:
            messages += _told(turn) if isinstance(turn, UserTurn) else [self._said(turn, without)]
        if request.system and "system_role" in without and messages:
            messages[0]["content"] = f"{request.system}\n\n{messages[0]['content']}"
        elif request.system:
            messages.insert(0, {"role": "system", "content": request.system})
        if "claude" in self.model.lower() and "cache_marks" not in without:
            _mark_for_caching(messages, whole=bool(request.tools) or len(request.turns) > 1)
        return messages

    def _said(self, reply: Reply, without: Set[str]) -> Json:
        kept = {} if "old_reasoning" in without else self._kept(reply)
        message: Json = {"role": "assistant", "content": non_blank(reply.text)}
        if reply.tool_calls:
            signed = kept.get("signed", {})
            calls = [_sent_call(call) | signed.get(call.id, {}) for call in reply.tool_calls]
            message |= {"content": reply.text, "tool_calls": calls}
        if "turns_lacking_reasoning" in without and "old_reasoning" not in without:
            message["reasoning_content"] = non_blank("")
        reasoning: Json = kept.get("reasoning", {})
        return message | reasoning

    def _reply(self, response: Json, request: ChatRequest, without: Set[str]) -> Reply:
        choice = response["choices"][0]
        # Gemini adds its own reason after a colon.
        reason = str(choice.get("finish_reason")).partition(":")[0]
        if reason in _BROKEN_OFF:
            raise LookupError("the reply broke off")
        stop = _STOPS.get(reason, "end")
        message = choice.get("message") or {} if stop == "refusal" else choice["message"]
        if message.get("refusal"):
            return Reply(str(message["refusal"]), stop="refusal")
        reasoning = {key: message[key] for key in _REASONING_KEYS if message.get(key)}
        thinking, text = self._split(text_of(message.get("content")), stop)
        calls, signed = _read_calls(message.get("tool_calls") or [])
        if request.tools and not calls:
            calls = find_written_calls(text, request.tools)
        counted = count(response, "usage", "completion_tokens_details", "reasoning_tokens")
        reply = Reply(text, calls, stop, thought=bool(reasoning or thinking.strip() or counted))
        # Hosts want reasoning back only in a conversation that has tools.
        if request.tools and (reasoning or signed):
            return self._keep(reply, reasoning=reasoning, signed=signed)
        return reply

    def _split(self, content: str, stop: StopReason) -> tuple[str, str]:
        """Where the template opens the thinking, a reply that is cut off in it has no tag."""
        self._starts_in_thought |= is_opened_by_template(content)
        thinking, answer = split_thinking(content)
        is_unfinished = self._starts_in_thought and stop == "length" and answer == content
        return (content, "") if is_unfinished else (thinking, answer)


def _told(turn: UserTurn) -> list[Json]:
    messages = [
        {"role": "tool", "tool_call_id": result.call_id, "content": non_blank(result.content)}
        for result in turn.results
    ]
    if not messages:
        return [{"role": "user", "content": non_blank(turn.text)}]
    if turn.text.strip():  # Mistral's models take no user message straight after a tool's.
        messages[-1]["content"] += f"\n\n{turn.text}"
    return messages


def _mark_for_caching(messages: list[Json], *, whole: bool) -> None:
    """Claude caches only up to a mark, which gateways pass on.

    Writing to the cache costs extra, which a lone question never earns back.
    """
    marked = [message for message in messages if message["role"] == "system"]
    if whole:
        roles = [*(message["role"] for message in messages[1:]), "assistant"]
        ends = [m for m, after in zip(messages, roles, strict=True) if after == "assistant"]
        marked += [message for message in ends if message["role"] in ("user", "tool")][-2:]
    for message in marked:
        mark = {"cache_control": {"type": "ephemeral"}}
        message["content"] = [{"type": "text", "text": message["content"], **mark}]


def _read_calls(listed: list[Json]) -> tuple[tuple[ToolCall, ...], Json]:
    """The calls, and Gemini's signatures of them by id.

    Some servers leave out or repeat ids, and send the arguments already parsed.
    """
    calls: dict[str, ToolCall] = {}
    signed = {}
    for written in listed:
        call_id = str(written.get("id") or "")
        if not call_id or call_id in calls:
            call_id = new_call_id()
        arguments = written["function"].get("arguments") or "{}"
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        calls[call_id] = ToolCall(call_id, str(written["function"].get("name") or "unnamed"), text)
        if "extra_content" in written:
            signed[call_id] = {"extra_content": written["extra_content"]}
    return tuple(calls.values()), signed


def _sent_call(call: ToolCall) -> Json:
    # Servers parse the history's arguments for their chat template, and refuse malformed ones.
    arguments = call.arguments if json_object(call.arguments) else "{}"
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}
