"""Why an attempt ended before its agent had finished, in words for people."""

from collections.abc import Mapping
from typing import Any

_WORDS = {
    "max_steps": "reached --max-steps",
    "timeout": "ran out of time (--runtime-timeout-sec)",
    "max_attempt_cost": "reached --max-attempt-cost-usd",
    "max_output_tokens": "had a reply cut off (--max-output-tokens)",
    "context_overflow": "outgrew the context window",
    "refusal": "met the model's refusal",
    "unusable_replies": "got only unusable replies (try --tool-protocol text)",
}


def early_stop_of(runtime_meta: Mapping[str, Any]) -> str | None:
    """A plugin's runtime may use `stop_reason` for words of its own, which say nothing to us."""
    reason = runtime_meta.get("stop_reason")
    return reason if isinstance(reason, str) and reason in _WORDS else None


def in_words(stop_reason: str) -> str:
    """It continues the sentence "The attempt ..."."""
    return _WORDS[stop_reason]
