"""The Responses and Chat Completions APIs: their formats, and the requests that they refuse."""

import json
import re

from ksi.text import digest
from support.model_rules import (
    OPENAI_LIMITS,
    STRUCTURE,
    Calls,
    check_parameters,
    check_schema,
    new_id,
    parameters_of,
    subschemas,
)
from support.model_script import Asked, Call, Message, Rejected, require
from support.model_streams import chat_events, responses_events


def text_of(content):
    return "".join(part["text"] for part in content) if isinstance(content, list) else content or ""


class OpenAIStyle:
    overflow = ("Your input of {} tokens is over the limit of {}.", "context_length_exceeded")
    too_long = "max_tokens is too large: {}. This model supports at most {} completion tokens."

    def prompt_parts(self, body):
        parts = [body.get("tools"), body.get("instructions")]
        parts += body.get("input") or body["messages"]
        return [(json.dumps(part), True) for part in parts if part]

    def usage(self, usage, input_key, output_key):
        details = {"cached_tokens": usage.cache_read_input_tokens}
        return {
            input_key: usage.total - usage.output_tokens,
            f"{input_key}_details": details,
            output_key: usage.output_tokens,
            "total_tokens": usage.total,
        }

    def error(self, fail):
        return {"error": {"message": fail.message, "type": None, "code": fail.code}}


class Responses(OpenAIStyle):
    path = "/v1/responses"

    def read(self, body):
        sdk_type = "openai.types.responses.response_create_params:ResponseCreateParamsBase"
        check_parameters(body, parameters_of(sdk_type) | {"stream"})
        if body["model"].startswith("gpt-4"):
            require("reasoning" not in body, "Unsupported parameter: 'reasoning.effort'")
            require(not body.get("include"), "Encrypted content is not supported with this model.")
        elif body.get("reasoning", {}).get("effort") != "none":
            require("temperature" not in body, "Unsupported parameter: 'temperature'")
        limit = body.get("max_output_tokens", 16)
        require(limit >= 16, "Invalid 'max_output_tokens': expected a value >= 16")
        schema = self.schema(body.get("text", {}).get("format"))
        tools = [tool["name"] for tool in body.get("tools", ())]
        messages = self.messages(body["input"])
        system = body.get("instructions", "")
        return Asked(body["model"], system, messages, tools, schema, limit, body)

    def schema(self, wanted):
        if not wanted:
            return None
        require(re.fullmatch(r"[\w-]{1,64}", wanted["name"]), "Invalid 'text.format.name'")
        check_schema(wanted["schema"], STRUCTURE | OPENAI_LIMITS)
        for node in subschemas(wanted["schema"]):
            require("$ref" not in node or len(node) == 1, "Invalid schema: $ref has keywords")
            complete = set(node.get("required", ())) == set(node.get("properties", ()))
            require(complete, "Invalid schema: 'required' must include every key in properties")
        return wanted["schema"]

    def messages(self, items):
        require(items, "Missing required parameter: 'input'")
        messages, calls, reasoned = [], Calls(), set()
        for item, following in zip(items, [*items[1:], {}], strict=True):
            kind = item.get("type", "message")
            if kind == "reasoning":
                self.check_reasoning(item, following)
                reasoned.add(item["id"])
            elif kind == "function_call":
                needed = item.get("id", "").partition(".")[2]
                require(not needed or needed in reasoned, "Item lacks its 'reasoning' item")
                calls.make(item["call_id"])
                said = messages.pop() if messages[-1].role == "assistant" else Message("assistant")
                call = Call(item["name"], item["arguments"])
                messages.append(Message("assistant", said.text, (*said.calls, call)))
            elif kind == "function_call_output":
                calls.answer(item["call_id"])
                messages.append(Message("tool", item["output"]))
            else:
                content = item["content"]
                text = content if isinstance(content, str) else content[0]["text"]
                messages.append(Message(item["role"], text))
        calls.check_answered()
        return messages

    def events(self, response, body):
        return responses_events(response)

    def check_reasoning(self, item, following):
        require(item.get("encrypted_content"), f"Item with id '{item['id']}' not found.")
        intact = item["encrypted_content"] == digest(item["id"])
        require(intact, "The encrypted content for the item could not be verified.")
        require("id" in following, "Item of type 'reasoning' lacks its required following item.")

    def write(self, say, body, usage):
        output, tie = [], ""
        if say.thinking:
            output.append({"type": "reasoning", "id": new_id("rs"), "summary": []})
            tie = f".{output[0]['id']}"
            if "reasoning.encrypted_content" in body.get("include", ()):
                output[0]["encrypted_content"] = digest(output[0]["id"])
        if say.text or say.stop == "refusal":
            part = {"type": "output_text", "text": say.text, "annotations": []}
            content = [{"type": "refusal", "refusal": say.text} if say.stop == "refusal" else part]
            message = {"type": "message", "role": "assistant", "status": "completed"}
            output.append({**message, "id": new_id("msg"), "content": content})
        for call in say.calls:
            ids = {"id": new_id("fc") + tie, "call_id": new_id("call")}
            output.append({"type": "function_call", **ids, "name": call.name})
            if call.name == "exec":  # Codex's tool that takes a script, and no JSON.
                output[-1] |= {"type": "custom_tool_call", "id": new_id("ctc"), "input": call.text}
            else:
                output[-1]["arguments"] = call.text
        cut = say.stop == "length"
        return {
            "status": "incomplete" if cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "error": None,
            "output": output,
            "usage": self.usage(usage, "input_tokens", "output_tokens"),
        }


class Chat(OpenAIStyle):
    path = "/v1/chat/completions"

    def read(self, body):
        sdk_type = "openai.types.chat.completion_create_params:CompletionCreateParamsBase"
        check_parameters(body, parameters_of(sdk_type) | {"stream"})
        messages, calls = [], Calls()
        for turn in body["messages"]:
            if turn["role"] == "tool":
                calls.answer(turn["tool_call_id"])
            else:
                calls.check_answered()
            made = tuple(self.call(call, calls) for call in turn.get("tool_calls", ()))
            require(turn.get("content") or made, "a message needs content or tool_calls")
            messages.append(Message(turn["role"], text_of(turn.get("content")), made))
        calls.check_answered()
        system = messages.pop(0).text if messages[0].role == "system" else ""
        tools = [tool["function"]["name"] for tool in body.get("tools", ())]
        schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
        limit = body.get("max_tokens") or body.get("max_completion_tokens")
        return Asked(body["model"], system, messages, tools, schema, limit, body)

    def events(self, response, body):
        with_usage = body.get("stream_options", {}).get("include_usage")
        return chat_events(response, with_usage=with_usage)

    def call(self, call, calls):
        calls.make(call["id"])
        try:
            return Call(call["function"]["name"], json.loads(call["function"]["arguments"]))
        except ValueError:
            raise Rejected("invalid tool call arguments") from None

    def write(self, say, body, usage):
        message = {"role": "assistant", "content": say.text or None}
        if say.thinking:
            message["reasoning_content"] = say.thinking
        if say.calls:
            functions = [{"name": call.name, "arguments": call.text} for call in say.calls]
            message["tool_calls"] = [
                {"id": new_id("call"), "type": "function", "function": each} for each in functions
            ]
        ended = "tool_calls" if say.calls else "stop"
        reason = {"end": ended, "length": "length", "refusal": "content_filter"}[say.stop]
        return {
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": self.usage(usage, "prompt_tokens", "completion_tokens"),
        }
