"""Separates a model's thinking from its answer, where the server sends both as one text."""

import json
import re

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


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
