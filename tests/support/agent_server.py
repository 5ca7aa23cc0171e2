"""The scripted model, for agents that are not ours. They use more of each API than KSI does."""

import json

from ksi.tokens import TokenUsage
from ksi.transcripts.messages import read_messages
from support.model_rules import new_id
from support.model_script import require
from support.model_server import Asked, Message, ModelServer


class AgentServer(ModelServer):
    """A request with tools is read without checks. Each tool call counts as a step."""

    def respond(self, path, headers, body):
        status, extra, reply = super().respond(path, headers, body)
        if isinstance(reply, dict) and "stop_reason" in reply:
            reply["model"] = body["model"]
        if isinstance(reply, dict) and "output" in reply:
            reply |= {"id": new_id("resp"), "object": "response", "created_at": 1}
        return status, extra, reply

    def _outcome(self, api, headers, body):
        return super()._outcome(_Lenient(api) if _tools_in(body) else api, headers, body)

    def _bill(self, api, body, say):
        usage = TokenUsage(len(json.dumps(body)) // 4, len(say.text) // 4 + 1)
        self.billed.append(usage)
        return usage


def _tools_in(body):
    """For its newer models, Codex declares the tools inside the input."""
    holders = [body, *body.get("input", ())]
    return [tool for holder in holders for tool in holder.get("tools") or ()]


class _Lenient:
    def __init__(self, api):
        self.overflow, self.too_long = api.overflow, api.too_long

    def read(self, body):
        summary = (body.get("reasoning") or {}).get("summary")
        require(not summary, "Your organization must be verified to generate reasoning summaries.")
        conversation = read_messages(body.get("messages") or body["input"])
        messages = [Message("user", text) for text in conversation.prompt]
        for step in conversation.steps:
            if step["type"] == "tool_call":
                messages += [Message("assistant"), Message("tool", step["tool_output"])]
            elif step["type"] == "user_message":
                messages.append(Message("user", step["text"]))
        tools = [tool.get("function", tool).get("name") for tool in _tools_in(body)]
        return Asked(body["model"], "\n".join(conversation.system), messages, tools, None, 0, body)
