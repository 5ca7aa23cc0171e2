"""Chat Completions, as Ollama, llama.cpp, vLLM and most gateways serve it."""

import json
import logging
import re
import uuid
from collections.abc import Mapping, Set
from typing import Any, ClassVar

from ksi.llm.chat import ChatRequest, Reply, StopReason, ToolCall, Turn, UserTurn
from ksi.llm.endpoint import Json, count, json_object
from ksi.llm.hosted import HostedModel, Limits, filled, usage_with_cache_inside
from ksi.llm.schemas import grammar_schema, schema_name
from ksi.tokens import TokenUsage

log = logging.getLogger(__name__)

_ASSUMED_CONTEXT, _OLLAMA_SMALLEST_CONTEXT = 8192, 4096
_CONTEXT_KEYS = ("max_model_len", "context_length", "context_window", "max_context_length")
_REASONING_KEYS = ("reasoning_content", "reasoning_details", "reasoning")
_STOPS: dict[str, StopReason] = {"length": "length", "content_filter": "refusal"}
_THINKING = re.compile(r"\A\s*<think>.*?</think>\s*", re.DOTALL)


class CompatibleModel(HostedModel):
    provider = "openai-compatible"
    path = "/chat/completions"
    # A server on a CPU answers one request at a time, while the others queue.
    request_timeout_sec = 3600.0
    optional: ClassVar[Mapping[str, str]] = {
        "max_tokens": r"use .?max_completion_tokens|(unsupported|unknown) \w+: .?max_tokens",
        "temperature": "temperature",
        "seed": r"\bseed\b",
        "schema": r"schema|response.format|grammar|structured output",
        "effort": r"effort|not support thinking",
        "old_reasoning": r"reasoning",
    }

    def _find_limits(self) -> Limits:
        context = self._stated_context or self._served_context()
        if not context:
            context = _ASSUMED_CONTEXT
            log.warning(
                "%s does not tell its context window, so %d tokens are assumed. "
                "Set it with --context-tokens.",
                self.name,
                context,
            )
        return Limits(context)

    def _served_context(self) -> int:
        """The window that the server runs with, which may be far less than the model's own."""
        listed = self._entry(self.endpoint.look_up("/models").get("data"), "id")
        if context := max(count(listed, key) for key in _CONTEXT_KEYS):
            return context
        root = self.endpoint.base_url.removesuffix("/v1")
        llama_cpp = self.endpoint.look_up(f"{root}/props")
        context = count(llama_cpp, "default_generation_settings", "n_ctx")
        return context or self._ollama_context(root)

    def _ollama_context(self, root: str) -> int:
        running = self.endpoint.look_up(f"{root}/api/ps")
        if "models" not in running:
            return 0
        if loaded := count(self._entry(running["models"], "name"), "context_length"):
            return loaded
        shown = self.endpoint.look_up(f"{root}/api/show", {"model": self.model})
        stated = re.search(r"num_ctx\s+(\d+)", str(shown.get("parameters")))
        return int(stated[1]) if stated else _OLLAMA_SMALLEST_CONTEXT

    def _entry(self, listing: Any, key: str) -> Json:
        names = (self.model, f"{self.model}:latest")
        entries = listing if isinstance(listing, list) else []
        return next((e for e in entries if isinstance(e, dict) and e.get(key) in names), {})

    def _body(self, request: ChatRequest, without: Set[str]) -> Json:
        messages = [{"role": "system", "content": request.system}] if request.system else []
        messages += [each for turn in request.turns for each in self._messages(turn, without)]
        limit = "max_completion_tokens" if "max_tokens" in without else "max_tokens"
        body: Json = {"model": self.model, "messages": messages, limit: request.max_output_tokens}
        if request.tools:
            body["tools"] = [{"type": "function", "function": vars(tool)} for tool in request.tools]
        if request.json_schema and "schema" not in without:
            schema = grammar_schema(request.json_schema["schema"])
            named = {"name": schema_name(request.json_schema), "schema": schema}
            body["response_format"] = {"type": "json_schema", "json_schema": named}
        if request.temperature is not None and "temperature" not in without:
            body["temperature"] = request.temperature
        if request.seed is not None and "seed" not in without:
            body["seed"] = request.seed % 2**31
        if self.reasoning_effort and "effort" not in without:
            body["reasoning_effort"] = self.reasoning_effort
        return body

    def _messages(self, turn: Turn, without: Set[str]) -> list[Json]:
        if isinstance(turn, UserTurn):
            messages = [
                {"role": "tool", "tool_call_id": result.call_id, "content": filled(result.content)}
                for result in turn.results
            ]
            if turn.text or not messages:
                messages.append({"role": "user", "content": filled(turn.text)})
            return messages
        if not turn.tool_calls:
            return [{"role": "assistant", "content": filled(turn.text)}]
        kept = {} if "old_reasoning" in without else self._kept(turn)
        signed = kept.get("signed", {})
        calls = [_sent_call(call) | signed.get(call.id, {}) for call in turn.tool_calls]
        message = {"role": "assistant", "content": turn.text, "tool_calls": calls}
        return [message | kept.get("reasoning", {})]

    def _usage(self, reported: Any) -> TokenUsage:
        return usage_with_cache_inside(reported, "prompt_tokens", "completion_tokens")

    def _reply(self, response: Json, without: Set[str]) -> Reply:
        choice = response["choices"][0]
        if choice.get("finish_reason") == "error":
            raise LookupError("the reply broke off")
        message = choice["message"]
        if message.get("refusal"):
            return Reply(str(message["refusal"]), stop="refusal")
        content = message.get("content") or ""
        if isinstance(content, list):
            content = "".join(part.get("text", "") for part in content)
        calls: dict[str, ToolCall] = {}
        signed = {}
        for written in message.get("tool_calls") or ():
            call = _read_call(written, calls.keys())
            calls[call.id] = call
            if "extra_content" in written:
                signed[call.id] = {"extra_content": written["extra_content"]}
        stop = _STOPS.get(choice.get("finish_reason"), "end")
        reply = Reply(_THINKING.sub("", content), tuple(calls.values()), stop)
        reasoning = {key: message[key] for key in _REASONING_KEYS if message.get(key)}
        if calls and (reasoning or signed):
            return self._keep(reply, reasoning=reasoning, signed=signed)
        return reply


def _read_call(written: Json, taken: Set[str]) -> ToolCall:
    """Some servers leave out or repeat ids, and send the arguments already parsed."""
    call_id = str(written.get("id") or "")
    if not call_id or call_id in taken:
        call_id = uuid.uuid4().hex[:9]
    arguments = written["function"].get("arguments") or "{}"
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return ToolCall(call_id, str(written["function"].get("name") or "unnamed"), text)


def _sent_call(call: ToolCall) -> Json:
    # Servers parse the history's arguments for their chat template, and refuse malformed ones.
    arguments = call.arguments if json_object(call.arguments) else "{}"
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}
