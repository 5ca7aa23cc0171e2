"""Dollars for tokens, from the table that ships inside genai-prices."""

from typing import TYPE_CHECKING

from ksi.tokens import Charge, TokenUsage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation


def cost_usd(charge: Charge) -> float | None:
    """What the call cost, or None if the model has no known price."""
    if charge.cost_usd is not None:
        return charge.cost_usd
    if charge.model.startswith("embedded/"):
        return 0.0
    price = _price(charge.model, charge.usage)
    return float(price.total_price) if price else None


def listed_context_tokens(model: str) -> int | None:
    """The context window of `PROVIDER/NAME`, if the price table has it."""
    price = _price(model, TokenUsage())
    return price.model.context_window if price else None


def _price(model: str, usage: TokenUsage) -> "PriceCalculation | None":
    provider, _, name = model.partition("/")
    # A compatible server charges what it likes, whatever its model is called.
    if provider not in ("anthropic", "openai"):
        return None
    from genai_prices import Usage, calc_price

    counts = Usage(
        input_tokens=usage.total - usage.output_tokens,
        cache_write_tokens=usage.cache_creation_input_tokens,
        cache_read_tokens=usage.cache_read_input_tokens,
        output_tokens=usage.output_tokens,
    )
    try:
        return calc_price(counts, name, provider_id=provider)
    except LookupError:
        return None
