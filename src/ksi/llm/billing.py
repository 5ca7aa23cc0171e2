"""What a response cost: the host's own account, or else an estimate from the text."""

from dataclasses import replace
from typing import Any

from ksi.llm.endpoint import ApiRequest, Received
from ksi.llm.hosts import ApiProtocol
from ksi.llm.json_values import amount, count, value_at
from ksi.text import CHARS_PER_TOKEN
from ksi.tokens import Charge, TokenUsage

_PROMPT = ("system", "instructions", "tools", "messages", "input")
_WRITTEN = ("choices", "content", "output")
_NOT_TEXT = {"type", "role", "id", "finish_reason"}
_NOT_TEXT |= {"signature", "encrypted_content", "extra_content", "reasoning_details"}
_TICKS_IN_A_DOLLAR = 1e10


def charge_for(model: str, request: ApiRequest, received: Received) -> Charge | None:
    """None if nothing suggests that the host will bill the request."""
    reported = received.response.get("usage")
    usage = usage_of(request.protocol, reported)
    cost = _reported_cost(reported)
    cost = (received.cost_in_header or None) if cost is None else cost
    host_gave_up = received.fault is not None and received.fault.body
    # Counts that come early in a stream are not the last word, though those beside an error are.
    is_partial = received.cut_short and (request.protocol == "messages" or not host_gave_up)
    if (usage.total or cost is not None) and not is_partial:
        return Charge(usage, model, cost_usd=cost, price_factor=received.price_factor)
    written = _tokens_in([received.response.get(key) for key in _WRITTEN])
    if not (usage.total or written or (received.cut_short and not host_gave_up)):
        return None
    if not usage.total:
        usage = TokenUsage(_tokens_in([request.body.get(key) for key in _PROMPT]))
    usage = replace(usage, output_tokens=max(usage.output_tokens, written))
    return Charge(usage, model, estimated=True, price_factor=received.price_factor)


def usage_of(protocol: ApiProtocol, reported: Any) -> TokenUsage:
    if protocol == "messages":
        return TokenUsage(*(count(reported, name) for name in vars(TokenUsage())))
    prompt_key, reply_key = ("prompt", "completion") if protocol == "chat" else ("input", "output")
    prompt, reply = count(reported, f"{prompt_key}_tokens"), count(reported, f"{reply_key}_tokens")
    details = value_at(reported, f"{prompt_key}_tokens_details")
    read = count(details, "cached_tokens") or count(reported, "prompt_cache_hit_tokens")
    written = count(details, "cache_write_tokens") or count(reported, "cache_creation_input_tokens")
    # xAI and Gemini leave the thinking out of the reply's count, and bill it as output.
    reasoning = count(reported, f"{reply_key}_tokens_details", "reasoning_tokens")
    if reasoning > reply:
        reply += reasoning
    reply = max(reply, count(reported, "total_tokens") - prompt)
    return TokenUsage(max(prompt - read - written, 0), reply, written, read)


def _reported_cost(reported: Any) -> float | None:
    if (cost := amount(reported, "cost")) is not None:
        # With the user's own key behind OpenRouter, `cost` is only OpenRouter's fee.
        upstream = amount(reported, "cost_details", "upstream_inference_cost")
        return cost + upstream if upstream and reported.get("is_byok") else cost
    if (ticks := amount(reported, "cost_in_usd_ticks")) is not None:  # xAI
        return ticks / _TICKS_IN_A_DOLLAR
    return amount(reported, "cost", "total_cost")  # Perplexity


def _tokens_in(value: Any) -> int:
    return -(-_characters(value) // CHARS_PER_TOKEN)


def _characters(value: Any) -> int:
    if isinstance(value, dict):
        return sum(_characters(item) for key, item in value.items() if key not in _NOT_TEXT)
    if isinstance(value, list):
        return sum(map(_characters, value))
    return len(value) if isinstance(value, str) else 0
