"""Prices a run's model calls, and keeps them under its caps."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Protocol

from ksi.config.settings import GenerationConfig
from ksi.errors import BudgetExhausted, CapCannotHold, InputError
from ksi.llm.chat import ChatModel, ChatRequest, Reply
from ksi.llm.pricing import Price, cost_usd, reports_its_cost
from ksi.memory.ledger import Spend
from ksi.memory.steps import Replies
from ksi.protocols import Meter
from ksi.text import digest
from ksi.tokens import Charge, TokenUsage

# Until one attempt has ended, each is expected to cost this many times what the dearest has so far.
_UNKNOWN_LENGTH = 4
_ASK_FOR_A_PRICE = "pass --price INPUT,OUTPUT in dollars for a million tokens"


class Spender(Protocol):
    spend: Spend


class QueuedAttempt(Spender, Protocol):
    is_running: bool
    """False while it still waits for a place to run, which a later attempt may hold."""


class SpendLimit:
    """`spend` is what the whole experiment has cost. `model` is the one that `--price` is for.

    With `allows_unreported`, another cap bounds whatever reports no usage, and the cap in dollars
    covers the rest.
    """

    def __init__(
        self, config: GenerationConfig, model: str | None, knowledge_model: str | None = None
    ) -> None:
        self.spend = Spend()
        self.allows_unreported = False
        self._config = config
        self._model = model
        self._knowledge_model = knowledge_model
        self._knowledge_price = _knowledge_price(config)
        self._price = Price.parse(config.price) if config.price is not None else None
        self._under_way: list[QueuedAttempt] = []
        self._ended: list[float] = []
        self._lock = threading.Lock()

    def priced(self, charge: Charge) -> Charge:
        if charge.cost_usd is not None or not charge.usage.total:
            return charge
        cost = cost_usd(charge)
        if charge.model == self._knowledge_model and charge.model != self._model:
            cost = self._knowledge_price.of(charge.usage) if self._knowledge_price else cost
        elif self._price and (cost is None or charge.model == self._model):
            cost = self._price.of(charge.usage)
        return replace(charge, cost_usd=cost)

    def require_prices(self, models: Iterable[str]) -> None:
        for model in models if self._counts_dollars else ():
            is_priced = self.priced(Charge(TokenUsage(1, 1), model)).cost_usd is not None
            if not (is_priced or reports_its_cost(model)):
                name = model or "the model"
                ask = _ASK_FOR_A_PRICE
                if model == self._knowledge_model != self._model:
                    ask = ask.replace("--price", "--knowledge-price")
                raise InputError(f"a cap in dollars needs the price of {name}: {ask}")

    def add(self, spender: Spender, spend: Spend) -> None:
        with self._lock:
            spender.spend += spend
            self.spend += spend

    def check(self) -> None:
        """Raise if no new call may start."""
        spend, dollars, tokens = self.spend, self._config.max_cost_usd, self._config.max_tokens
        is_silent = spend.unreported > spend.cut_short
        if self._counts_dollars and is_silent and not self.allows_unreported:
            raise CapCannotHold(
                "the cap in dollars cannot hold, since the runtime or the model reports no usage "
                "and the cost is unknown. Have it report its usage, or run without the cap"
            )
        if self._counts_dollars and spend.unpriced_calls > spend.unreported:
            raise BudgetExhausted(
                f"the cap in dollars met a call with no known price: {_ASK_FOR_A_PRICE}",
                remedy="--price INPUT,OUTPUT",
            )
        if dollars is not None and spend.priced_usd >= dollars:
            raise BudgetExhausted(
                f"the experiment has cost ${spend.priced_usd:.4f}, and its cap is ${dollars:g}",
                remedy=higher_cap(spend, in_tokens=False),
            )
        if tokens is not None and spend.usage.total >= tokens:
            raise BudgetExhausted(
                f"the experiment has used {spend.usage.total:,} tokens, and its cap is {tokens:,}",
                remedy=higher_cap(spend, in_tokens=True),
            )

    @contextmanager
    def queueing(self, attempt: QueuedAttempt) -> Iterator[None]:
        with self._lock:
            self._under_way.append(attempt)
        try:
            yield
        finally:
            with self._lock:
                self._under_way.remove(attempt)
                self._ended.append(self._share(attempt.spend))

    def must_wait(self, attempt: QueuedAttempt) -> bool:
        """Whether the rest of the budget is needed by the attempts that come before this one."""
        # Until some spend is reported, nobody knows whether a cap in dollars can hold.
        in_doubt = self._counts_dollars and not self.spend.calls and not self._ended
        if not (in_doubt or self._share(self.spend)):
            return False
        with self._lock:
            line = sorted(self._under_way, key=lambda each: not each.is_running)
            ahead = line.index(attempt) if attempt in line else 0
            usual = sum(self._ended) / max(len(self._ended), 1)
            each = max([usual, *(self._share(other.spend) for other in self._under_way)])
            if not self._ended:
                each *= _UNKNOWN_LENGTH
            return ahead > 0 and (in_doubt or self._share(self.spend) + ahead * each >= 1)

    @property
    def _counts_dollars(self) -> bool:
        config = self._config
        return config.max_cost_usd is not None or config.max_attempt_cost_usd is not None

    def _share(self, spend: Spend) -> float:
        """The part of the tighter cap that this takes."""
        dollars, tokens = self._config.max_cost_usd, self._config.max_tokens
        return max(
            spend.priced_usd / dollars if dollars else 0.0,
            spend.usage.total / tokens if tokens else 0.0,
        )


def _knowledge_price(config: GenerationConfig) -> Price | None:
    try:
        return None if config.knowledge_price is None else Price.parse(config.knowledge_price)
    except InputError as error:
        raise InputError(str(error).replace("--price", "--knowledge-price")) from None


def higher_cap(spend: Spend, *, in_tokens: bool) -> str:
    """A flag that allows as much again."""
    if in_tokens:
        return f"--max-tokens {max(2 * spend.usage.total, 1000)}"
    return f"--max-cost-usd {max(2 * spend.priced_usd, 0.01):.2f}"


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
