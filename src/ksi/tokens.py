"""Token counts, and what a model call returns and costs."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass
class TokenUsage:
    """Four disjoint counters: `input_tokens` leaves out what a cache wrote or served."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0

    @property
    def total(self) -> int:
        return (
            self.input_tokens
            + self.output_tokens
            + self.cache_creation_input_tokens
            + self.cache_read_input_tokens
        )

    def __add__(self, other: "TokenUsage") -> "TokenUsage":
        return TokenUsage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_creation_input_tokens + other.cache_creation_input_tokens,
            self.cache_read_input_tokens + other.cache_read_input_tokens,
        )

    def to_dict(self) -> dict[str, int]:
        return {**asdict(self), "total_tokens": self.total}


@dataclass
class LLMResponse:
    """The reply to one `LLMCaller.call`. `truncated` means that it hit the token limit."""

    text: str
    usage: TokenUsage
    parsed: Any = None
    truncated: bool = False


@dataclass(frozen=True)
class Charge:
    """One billed model call.

    `model` is `PROVIDER/NAME`, or empty when unknown. `estimated` marks counts that the provider
    did not report. Give `cost_usd` only if you know it better than the price table does.
    `price_factor` scales the table's price, as a service tier or a region does.
    """

    usage: TokenUsage
    model: str = ""
    estimated: bool = False
    cost_usd: float | None = None
    price_factor: float = 1.0
