"""What a response cost: its tokens, by the host's account or an estimate, and their dollars."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ksi.errors import InputError
from ksi.llm.endpoint import ApiRequest, Received
from ksi.llm.hosts import HOSTS, ApiProtocol
from ksi.text import CHARS_PER_TOKEN
from ksi.text.json_values import amount, count, value_at
from ksi.tokens import Charge, TokenUsage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

_PROMPT = ("system", "instructions", "tools", "messages", "input")
_WRITTEN = ("choices", "content", "output")
_NOT_TEXT = {"type", "role", "id", "finish_reason"}
_NOT_TEXT |= {"signature", "encrypted_content", "extra_content", "reasoning_details"}
_TICKS_IN_A_DOLLAR = 1e10
# OpenRouter's suffixes that choose a route to the same model.
_ROUTE = re.compile(r":(nitro|floor|exacto|online|thinking)$")


def charge_for(model: str, request: ApiRequest, received: Received) -> Charge | None:
    """Work out what a request cost.

    None if nothing suggests that the host will bill the request.
    """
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


@dataclass(frozen=True)
class Price:
    """Dollars for a million tokens, as the user states them."""

    input: float
    output: float
    cache_read: float
    cache_write: float

    @classmethod
    def parse(cls, text: str) -> "Price":
        """Cached tokens cost as much as other input, unless their price is given."""
        try:
            rates = [float(part.strip().removeprefix("$")) for part in str(text).split(",")]
        except ValueError:
            rates = []
        if not 2 <= len(rates) <= 4 or not all(0 <= rate < math.inf for rate in rates):
            raise InputError(
                "--price must be INPUT,OUTPUT[,CACHE_READ[,CACHE_WRITE]] in dollars for a million "
                f"tokens, such as 0.25,2: got {text!r}"
            )
        return cls(*[*rates, rates[0], rates[0]][:4])

    def of(self, usage: TokenUsage) -> float:
        return (
            self.input * usage.input_tokens
            + self.output * usage.output_tokens
            + self.cache_read * usage.cache_read_input_tokens
            + self.cache_write * usage.cache_creation_input_tokens
        ) / 1e6


# What hosts have said of their models, by `PROVIDER/NAME`.
_listed_prices: dict[str, Price] = {}
_served_models: dict[str, str] = {}


def note_price(model: str, price: Price) -> None:
    """Record the price that a host lists, which then replaces the table's."""
    _listed_prices[model] = price


def note_served_model(deployment: str, model: str) -> None:
    _served_models[deployment] = model


def cost_usd(charge: Charge) -> float | None:
    """What the call cost, or None if the model has no known price."""
    if charge.cost_usd is not None:
        return charge.cost_usd
    if _runs_here(charge.model):
        return 0.0
    if charge.model in _listed_prices:
        return _listed_prices[charge.model].of(charge.usage) * charge.price_factor
    price = _price(charge.model, charge.usage)
    return float(price.total_price) * charge.price_factor if price else None


def reports_its_cost(model: str) -> bool:
    host = HOSTS.get(model.partition("/")[0])
    return host is not None and host.reports_cost


def listed_model(model: str) -> tuple[str, int]:
    """The table's name for `PROVIDER/NAME`, and its context window or 0."""
    price = _price(model, TokenUsage())
    return (price.model.id, price.model.context_window or 0) if price else ("", 0)


def _runs_here(model: str) -> bool:
    """Ollama marks the models that it forwards to its paid service."""
    return model.startswith(("embedded/", "ollama/")) and not model.endswith(("-cloud", ":cloud"))


def _price(model: str, usage: TokenUsage) -> "PriceCalculation | None":
    provider, _, name = model.partition("/")
    # A compatible server charges what it likes, whatever its model is called.
    if provider not in HOSTS or not HOSTS[provider].price_table:
        return None
    from genai_prices import Usage, calc_price

    counts = Usage(
        input_tokens=usage.total - usage.output_tokens,
        cache_write_tokens=usage.cache_creation_input_tokens,
        cache_read_tokens=usage.cache_read_input_tokens,
        output_tokens=usage.output_tokens,
    )
    name = _served_models.get(model, name).removeprefix("models/")
    for candidate in dict.fromkeys([name, _ROUTE.sub("", name)]):
        with suppress(LookupError):
            return calc_price(counts, candidate, provider_id=HOSTS[provider].price_table)
    return None
