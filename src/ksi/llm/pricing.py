"""Dollars for tokens, from the table that ships inside genai-prices."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ksi.errors import InputError
from ksi.tokens import Charge, TokenUsage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation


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
