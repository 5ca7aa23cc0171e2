"""Prices a run's model calls, puts them on its bill, and keeps them under its caps."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Protocol

from ksi.attempts.cancellation import Cancellation
from ksi.config.settings import GenerationConfig
from ksi.errors import BudgetExhausted, CapCannotHold, InputError
from ksi.llm.chat import ChatModel, ChatRequest, Reply
from ksi.llm.pricing import Price, cost_usd, reports_its_cost
from ksi.llm.settings import ModelSettings
from ksi.llm.thinking import prompt_tokens
from ksi.memory.ledger import Account, Ledger, Spend
from ksi.memory.steps import Replies
from ksi.protocols import Meter
from ksi.text import digest
from ksi.tokens import Charge, TokenUsage

QUEUE_POLL_SEC = 0.05
# Until one attempt has ended, each is expected to cost this many times what the dearest has so far.
_UNKNOWN_LENGTH = 4
_PRICE_FORM = "INPUT,OUTPUT in dollars for a million tokens"


class Spender(Protocol):
    spend: Spend


class QueuedAttempt(Spender, Protocol):
    is_running: bool
    """False while it still waits for a place to run, which a later attempt may hold."""


class SpendLimit:
    """The caps of one run. `spend` is what its experiment has cost.

    With `allows_unreported`, another cap bounds whatever reports no usage, and the cap in dollars
    covers the rest.
    """

    def __init__(self, config: GenerationConfig, cancellation: Cancellation) -> None:
        self.spend = Spend()
        self.allows_unreported = False
        self.cancellation = cancellation
        self._config = config
        self._usual_price = _price_of(ModelSettings.of(config))
        self._models: dict[str, tuple[Price | None, str]] = {}
        self._under_way: list[QueuedAttempt] = []
        self._ended, self._ended_share = 0, 0.0
        self._in_flight: dict[object, float] = {}
        self._dearest_grading_call = 0.0
        self._lock = threading.Lock()

    def add_model(self, name: str, settings: ModelSettings) -> None:
        """Have a model's calls priced by its settings. The first settings of a name hold."""
        self._models.setdefault(name, (_price_of(settings), settings.flag("price")))

    def priced(self, charge: Charge) -> Charge:
        """Add a charge's cost: by the model's own price, the price table, or else `--price`."""
        if charge.cost_usd is not None or not charge.usage.total:
            return charge
        cost = cost_usd(charge)
        price = self._usual_price if cost is None else None
        if charge.model in self._models:
            price, _ = self._models[charge.model]
        return replace(charge, cost_usd=price.of(charge.usage) if price else cost)

    def require_prices(self, models: Iterable[str]) -> None:
        for model in models if self._counts_dollars else ():
            is_priced = self.priced(Charge(TokenUsage(1, 1), model)).cost_usd is not None
            if not (is_priced or reports_its_cost(model)):
                _, flag = self._models.get(model, (None, "--price"))
                raise InputError(
                    f"a cap in dollars needs the price of {model or 'the model'}: "
                    f"pass {flag} {_PRICE_FORM}"
                )

    def add(self, spender: Spender, spend: Spend) -> None:
        with self._lock:
            spender.spend += spend
            self.spend += spend

    def note_grading_call(self, spend: Spend) -> None:
        self._dearest_grading_call = max(self._dearest_grading_call, self._share(spend))

    def check(self) -> None:
        """Raise if no new call may start."""
        self.cancellation.check()
        self.raise_if_exhausted()

    def raise_if_exhausted(self) -> None:
        spend, dollars, tokens = self.spend, self._config.max_cost_usd, self._config.max_tokens
        is_silent = spend.unreported > spend.cut_short
        if self._counts_dollars and is_silent and not self.allows_unreported:
            raise CapCannotHold(
                "the cap in dollars cannot hold, since the runtime or the model reports no usage "
                "and the cost is unknown. Have it report its usage, or run without the cap"
            )
        if self._counts_dollars and spend.unpriced_calls > spend.unreported:
            raise BudgetExhausted(
                f"the cap in dollars met a call with no known price: pass --price {_PRICE_FORM}",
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
    def reserving(self, estimate: Charge | None) -> Iterator[None]:
        """Wait until the calls in flight leave room under the cap, and count this one among them.

        A grader's call has no `estimate`, and counts as the dearest so far. The first counts as
        the whole cap, so that it is made alone.
        """
        share = self._dearest_grading_call or 1.0
        if estimate:
            share = self._share(Spend.of(self.priced(estimate)))
        while not self._reserve(call := object(), share):
            self.cancellation.wait(QUEUE_POLL_SEC)
        try:
            yield
        finally:
            with self._lock:
                del self._in_flight[call]

    def _reserve(self, call: object, share: float) -> bool:
        is_capped = self._config.max_cost_usd or self._config.max_tokens
        with self._lock:
            if is_capped and self._in_flight and self._committed >= 1:
                return False
            self._in_flight[call] = share if is_capped else 0.0
            return True

    @contextmanager
    def queueing(self, attempt: QueuedAttempt) -> Iterator[None]:
        """Count an attempt as under way, so that `must_wait` can weigh it against the cap."""
        with self._lock:
            self._under_way.append(attempt)
        try:
            yield
        finally:
            with self._lock:
                self._under_way.remove(attempt)
                self._ended += 1
                self._ended_share += self._share(attempt.spend)

    def must_wait(self, attempt: QueuedAttempt) -> bool:
        """Whether the rest of the budget is needed by the attempts that come before this one."""
        # Until some spend is reported, nobody knows whether a cap in dollars can hold.
        in_doubt = self._counts_dollars and not self.spend.calls and not self._ended
        if not (in_doubt or self._share(self.spend)):
            return False
        with self._lock:
            line = sorted(self._under_way, key=lambda each: not each.is_running)
            ahead = line.index(attempt) if attempt in line else 0
            usual = self._ended_share / max(self._ended, 1)
            each = max([usual, *(self._share(other.spend) for other in self._under_way)])
            if not self._ended:
                each *= _UNKNOWN_LENGTH
            return ahead > 0 and (in_doubt or self._committed + ahead * each >= 1)

    @property
    def _committed(self) -> float:
        """The part of the cap that is spent, or that the calls in flight may spend."""
        return self._share(self.spend) + sum(self._in_flight.values())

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


class UnitMeter:
    """Bills the model calls of one unit of work to its `account`. `spend` is what they cost."""

    def __init__(self, limit: SpendLimit, ledger: Ledger, account: Account) -> None:
        self.limit = limit
        self.ledger = ledger
        self.account = account
        self.spend = Spend()

    @property
    def usage(self) -> TokenUsage:
        return self.spend.usage

    def check(self) -> None:
        self.limit.check()

    def wait(self, seconds: float) -> None:
        self.limit.cancellation.wait(seconds)

    def extend_deadline(self, seconds: float) -> None:
        """Do nothing, since only attempts have a deadline."""

    def charge(self, charge: Charge) -> None:
        charge = self.limit.priced(charge)
        self.ledger.add(self.account, charge)
        self.limit.add(self, Spend.of(charge))


class ReplayingModel(ChatModel):
    """Makes knowledge calls. It keeps their replies, so that a resumed unit pays for none again."""

    supports_tools = False

    def __init__(self, model: ChatModel, replies: Replies, limit: SpendLimit) -> None:
        self._model = model
        self._replies = replies
        self._limit = limit
        self.name = model.name
        self.context_tokens = model.context_tokens
        self.supports_json_schema = model.supports_json_schema
        self.call_defaults = model.call_defaults

    def sibling(self, name: str) -> ChatModel:
        return ReplayingModel(self._model.sibling(name), self._replies, self._limit)

    def chat(self, request: ChatRequest, meter: Meter) -> Reply:
        key = digest(self.name, replace(request, timeout_sec=None))
        if kept := self._replies.take(key):
            return Reply(**kept)
        estimate = Charge(TokenUsage(prompt_tokens(request), request.max_output_tokens), self.name)
        with self._limit.reserving(estimate):
            reply = self._model.chat(request, meter)
        self._replies.add(key, {"text": reply.text, "stop": reply.stop})
        return reply


def higher_cap(spend: Spend, *, in_tokens: bool) -> str:
    """Return a flag that sets the cap to twice what was spent."""
    if in_tokens:
        return f"--max-tokens {max(2 * spend.usage.total, 1000)}"
    return f"--max-cost-usd {max(2 * spend.priced_usd, 0.01):.2f}"


def _price_of(settings: ModelSettings) -> Price | None:
    try:
        return None if settings.price is None else Price.parse(settings.price)
    except InputError as error:
        raise InputError(settings.with_own_flags(str(error))) from None
