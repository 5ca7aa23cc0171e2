"""Dollars for tokens, from the table that ships inside genai-prices."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ksi.errors import InputError
from ksi.llm.hosts import HOSTS
from ksi.tokens import Charge, TokenUsage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

# OpenRouter's suffixes that choose a route to the same model.
_ROUTE = re.compile(r":(nitro|floor|exacto|online|thinking)$")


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
    """A host's own list is newer than the table."""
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
