"""Keeps the replies to knowledge calls, so that a resumed unit pays for none of them again."""

from dataclasses import replace

from ksi.llm.chat import ChatModel, ChatRequest, Reply
from ksi.memory.replies import Replies
from ksi.protocols import Meter
from ksi.text import digest


class ReplayingModel(ChatModel):
    supports_tools = False

    def __init__(self, model: ChatModel, replies: Replies) -> None:
        self._model = model
        self._replies = replies
        self.name = model.name
        self.context_tokens = model.context_tokens
        self.supports_json_schema = model.supports_json_schema
        self.call_defaults = model.call_defaults

    def sibling(self, name: str) -> ChatModel:
        return ReplayingModel(self._model.sibling(name), self._replies)

    def chat(self, request: ChatRequest, meter: Meter) -> Reply:
        key = digest(self.name, replace(request, timeout_sec=None))
        if kept := self._replies.take(key):
            return Reply(**kept)
        reply = self._model.chat(request, meter)
        self._replies.add(key, {"text": reply.text, "stop": reply.stop})
        return reply
