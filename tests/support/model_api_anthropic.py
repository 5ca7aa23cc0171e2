"""Anthropic's Messages API: its format, and the requests that it refuses."""

import json
import re

from ksi.text import digest
from support.model_rules import (
    STRUCTURE,
    Calls,
    check_parameters,
    check_schema,
    new_id,
    parameters_of,
)
from support.model_script import Asked, Call, Message, require
from support.model_streams import messages_events


class Anthropic:
    path = "/v1/messages"
    overflow = ("prompt is too long: {} tokens > {} maximum", None)
    too_long = "max_tokens: {} > {}, which is the maximum allowed number of output tokens"

    def read(self, body):
        known = parameters_of("anthropic.types.message_create_params:MessageCreateParamsBase")
        check_parameters(body, known | {"temperature", "stream"})
        require("max_tokens" in body, "max_tokens: Field required")
        require(0 <= body.get("temperature", 0) <= 1, "temperature: range: 0..1")
        if re.search(r"claude-[a-z]+-(4-[78]|5)", body["model"]):
            require("temperature" not in body, "`temperature` is deprecated for this model.")
        marks = sum(marked for _, marked in self.prompt_parts(body))
        require(marks <= 4, "A maximum of 4 blocks with cache_control may be provided.")
        schema = body.get("output_config", {}).get("format", {}).get("schema")
        if schema:
            check_schema(schema, STRUCTURE | {"allOf", "default"})
        self.check_thinking(body)
        system = "".join(self.text_of(block) for block in body.get("system", ()))
        tools = [tool["name"] for tool in body.get("tools", ())]
        messages = list(self.messages(body["messages"]))
        return Asked(body["model"], system, messages, tools, schema, body["max_tokens"], body)

    def messages(self, turns):
        require(turns and turns[-1]["role"] == "user", "messages: must end with a user message")
        calls = Calls()
        for turn in turns:
            require(turn["content"], "all messages must have non-empty content")
            if turn["role"] == "assistant":
                calls.check_answered()
                uses = [block for block in turn["content"] if block["type"] == "tool_use"]
                for use in uses:
                    require(isinstance(use["input"], dict), "input: should be a valid dictionary")
                    calls.make(use["id"])
                text = "".join(self.text_of(b) for b in turn["content"] if b["type"] == "text")
                yield Message("assistant", text, tuple(Call(u["name"], u["input"]) for u in uses))
                continue
            for block in turn["content"]:
                if block["type"] == "tool_result":
                    calls.answer(block["tool_use_id"])
                    require(block["content"] or not block["is_error"], "content cannot be empty")
                    yield Message("tool", block["content"])
                else:
                    calls.check_answered()
                    yield Message("user", self.text_of(block))
            calls.check_answered()

    def text_of(self, block):
        require(block["text"].strip(), "text content blocks must contain non-whitespace text")
        return block["text"]

    def check_thinking_settings(self, body):
        """As the models' migration guides on platform.claude.com give them."""
        model, thinking = body["model"], body.get("thinking", {})
        kind = thinking.get("type")
        if "haiku-4-5" in model:
            require(kind != "adaptive", "adaptive thinking is not supported on this model")
            has_effort = "effort" in body.get("output_config", {})
            require(not has_effort, "This model does not support the effort parameter.")
        refused = {"enabled"} if re.search(r"claude-[a-z]+-(4-[78]|5)", model) else set()
        refused |= {"disabled", "between_tools"} if "opus-5-5" in model else set()
        require(
            kind not in refused,
            f'"thinking.type.{kind}" is not supported for this model. Use "thinking.type.adaptive" '
            'and "output_config.effort" to control thinking behavior.',
        )
        if kind in ("enabled", "adaptive"):
            require("temperature" not in body, "`temperature` may only be 1 with thinking")
        if kind == "enabled":
            require(1024 <= thinking["budget_tokens"] < body["max_tokens"], "budget_tokens: range")

    def check_thinking(self, body):
        self.check_thinking_settings(body)
        for index, turn in enumerate(body["messages"]):
            for block in turn["content"]:
                if block["type"] == "thinking":
                    before = {**body, "messages": body["messages"][:index]}
                    intact = block["signature"] == self.sign(before, block["thinking"])
                    require(intact, "Invalid `signature` in `thinking` block.")

    def sign(self, body, thinking):
        """Binds a thinking block to its text and to all that came before it."""
        return digest(thinking, *(part for part, _ in self.prompt_parts(body)))

    def prompt_parts(self, body):
        """The prompt's blocks, each with whether a cache entry ends there."""
        blocks = [*body.get("tools", ()), *body.get("system", ())]
        blocks += [block for turn in body["messages"] for block in turn["content"]]
        return [
            (json.dumps({**block, "cache_control": None}), "cache_control" in block)
            for block in blocks
        ]

    def write(self, say, body, usage):
        content = [{"type": "text", "text": say.text}] if say.text else []
        if say.thinking:
            signature = self.sign(body, say.thinking)
            content.insert(
                0, {"type": "thinking", "thinking": say.thinking, "signature": signature}
            )
        for call in say.calls:
            given = call.arguments if isinstance(call.arguments, dict) else {}
            content.append({"type": "tool_use", "id": new_id("toolu"), "name": call.name})
            content[-1]["input"] = given
        ended = "tool_use" if say.calls else "end_turn"
        stop = {"end": ended, "length": "max_tokens", "refusal": "refusal"}[say.stop]
        return {"role": "assistant", "content": content, "stop_reason": stop, "usage": vars(usage)}

    def events(self, response, body):
        return messages_events(response)

    def error(self, fail):
        kind = fail.code or ("invalid_request_error" if 400 <= fail.status < 500 else "api_error")
        return {"type": "error", "error": {"type": kind, "message": fail.message}}
