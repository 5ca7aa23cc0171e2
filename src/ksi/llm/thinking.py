"""Gives a model room to think, and keeps its thinking out of its answer."""

import json
import re
from collections.abc import Callable
from dataclasses import replace

from ksi.llm.chat import ChatRequest, Reply, UserTurn
from ksi.text import estimate_tokens

_ROOM_TO_THINK, _MOST_ROOM_TO_THINK = 24_000, 56_000
# No post or lesson fits in less, so a lower limit is meant for the answers to tasks alone.
_LOWEST_SHARED_LIMIT = 400
# These think unasked. Any other model gets its room once a reply has shown thinking.
_THINKERS = re.compile(
    r"\bo\d\b|gpt-([5-9]|oss)|claude-[a-z]+-[5-9]|gemini-(2\.5|[3-9])|deepseek-(r1|v[4-9]|flash)"
    r"|grok-[4-9]|qwen3|think|reason",
    re.IGNORECASE,
)
_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
# Many chat templates write the opening tag themselves, so the reply holds only the closing one.
# A tag that stands between quotation marks, or after an opening one, is part of an answer.
_OPENED_BY_TEMPLATE = re.compile(r"(?<![`'\"])</think>|</think>(?![`'\"])")


def split_thinking(text: str) -> tuple[str, str]:
    """The thinking and the answer. Thinking that was cut off leaves an empty answer."""
    start = text.lstrip()
    for opening, closing in _TAGS.items():
        if start.startswith(opening):
            thinking, _, answer = start.removeprefix(opening).partition(closing)
            return thinking, answer.lstrip()
    closed = _OPENED_BY_TEMPLATE.search(text) if "</think>" in text else None
    if closed and "<think>" not in text[: closed.start()] and not _is_json(start):
        return text[: closed.start()], text[closed.end() :].lstrip()
    return "", text


def is_opened_by_template(text: str) -> bool:
    return not text.lstrip().startswith(tuple(_TAGS)) and bool(split_thinking(text)[0].strip())


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


class ReplyRoom:
    """Sets the reply limit of one model's requests. Thinking counts toward that limit.

    `stated_limit` is the user's own, which is never raised for thinking.
    """

    def __init__(self, model: str, effort: str, stated_limit: int | None) -> None:
        self._stated_limit = stated_limit
        thinks = effort != "none" and (effort or _THINKERS.search(model))
        self._for_thinking = _ROOM_TO_THINK if thinks else 0

    def ask(
        self,
        request: ChatRequest,
        fitted: Callable[[ChatRequest], ChatRequest],
        send: Callable[[ChatRequest], Reply],
    ) -> Reply:
        """Send the request, and again with more room if its thinking was cut off.

        `fitted` lowers a request's limit to what the model can write.
        """
        if not request.room_to_think:
            return send(request)
        if self._stated_limit and self._stated_limit >= _LOWEST_SHARED_LIMIT:
            return send(replace(request, max_output_tokens=self._stated_limit))
        room = self._for_thinking
        while True:
            sent = _with_room(request, room)
            reply = send(sent)
            if not _shows_thinking(reply, request):
                return reply
            if reply.stop != "length":
                self._for_thinking = max(self._for_thinking, _ROOM_TO_THINK)
                return reply
            room = _MOST_ROOM_TO_THINK if room else _ROOM_TO_THINK
            self._for_thinking = max(self._for_thinking, room)
            if fitted(_with_room(request, room)) == fitted(sent):
                return reply


def room_for_reply(request: ChatRequest, window: int) -> int:
    """The tokens that the prompt leaves. Never none, since its size is an overestimate."""
    return max(window - prompt_tokens(request), window // 8)


def prompt_tokens(request: ChatRequest) -> int:
    texts = [request.system]
    texts += [tool.description + json.dumps(tool.parameters) for tool in request.tools]
    for turn in request.turns:
        texts.append(turn.text)
        if isinstance(turn, UserTurn):
            texts += [result.content for result in turn.results]
        else:
            texts += [call.arguments for call in turn.tool_calls]
    return sum(map(estimate_tokens, texts))


def _with_room(request: ChatRequest, room: int) -> ChatRequest:
    return replace(request, max_output_tokens=request.max_output_tokens + room)


def _shows_thinking(reply: Reply, request: ChatRequest) -> bool:
    """Some hosts hide the thinking, and some templates leave no tag where it is cut off."""
    if reply.thought or reply.stop != "length":
        return reply.thought
    if request.json_schema and not reply.text.lstrip().startswith(("{", "[", "```")):
        return True
    # No token is shorter than a byte. A call that was cut off is missing from the text too.
    return not request.tools and reply.usage.output_tokens > 2 * len(reply.text.encode())
