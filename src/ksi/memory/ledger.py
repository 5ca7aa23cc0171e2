"""One row for each billed model call."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ksi.memory.database import Table
from ksi.tokens import Charge, TokenUsage

UNREPORTED = Charge(TokenUsage(), "(not reported)")
"""Stands for whatever an attempt spent without saying so. It counts as no call."""
CUT_SHORT = Charge(TokenUsage(), "(ended before it reported)")
"""The same, for an attempt that raised or ran out of time. Its runtime may well report usage."""

_TOKENS = "input_tokens, output_tokens, cache_creation_input_tokens, cache_read_input_tokens"


@dataclass(frozen=True)
class Spend:
    """`priced_usd` covers the calls whose price is known.

    `unreported` counts the calls and attempts that told neither their tokens nor their cost.
    `cut_short` counts those of them that had no chance to.
    """

    usage: TokenUsage = field(default_factory=TokenUsage)
    calls: int = 0
    estimated_calls: int = 0
    unpriced_calls: int = 0
    priced_usd: float = 0.0
    unreported: int = 0
    cut_short: int = 0

    @classmethod
    def of(cls, charge: Charge) -> "Spend":
        unpriced = charge.cost_usd is None
        return cls(
            charge.usage,
            calls=int(charge not in (UNREPORTED, CUT_SHORT)),
            estimated_calls=int(charge.estimated),
            unpriced_calls=int(unpriced),
            priced_usd=charge.cost_usd or 0.0,
            unreported=int(unpriced and not charge.usage.total),
            cut_short=int(charge == CUT_SHORT),
        )

    @property
    def cost_usd(self) -> float | None:
        return None if self.unpriced_calls else self.priced_usd

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(
            self.usage + other.usage,
            self.calls + other.calls,
            self.estimated_calls + other.estimated_calls,
            self.unpriced_calls + other.unpriced_calls,
            self.priced_usd + other.priced_usd,
            self.unreported + other.unreported,
            self.cut_short + other.cut_short,
        )


class Account(NamedTuple):
    """What a call is charged to. `attempt` is the key of the attempt that it makes or grades."""

    generation: int
    phase: str
    agent_id: str
    attempt: str = ""


class Ledger(Table):
    """The experiment's bill. It leaves out attempts that another experiment paid for."""

    _counts = "NOT shared"

    @property
    def with_shared(self) -> "Ledger":
        """What the experiment would have cost in a store of its own, for comparing it."""
        ledger = Ledger(self.database, self.experiment_id)
        ledger._counts = "TRUE"
        return ledger

    def add(self, account: Account, charge: Charge) -> None:
        self.insert(
            "calls",
            **account._asdict(),
            model=charge.model,
            estimated=charge.estimated,
            cost_usd=charge.cost_usd,
            shared=False,
            **vars(charge.usage),
        )

    def share(self, payer: int, account: Account, grading_phase: str) -> None:
        """Copy the calls of an attempt that the experiment with the id `payer` has."""
        self.query(
            "INSERT INTO calls SELECT NULL, ?1, ?2, CASE phase WHEN 'grade' THEN ?6 ELSE ?3 END,"
            f" ?4, model, {_TOKENS}, estimated, cost_usd, attempt, TRUE"
            " FROM calls WHERE experiment = ?7 AND attempt = ?5",
            *account,
            grading_phase,
            payer,
        )

    def by(self, column: Literal["generation", "phase", "agent_id", "model"]) -> dict[Any, Spend]:
        return {key: spend for (key,), spend in self._grouped([column]).items()}

    def by_unit(self) -> dict[tuple[int, str, str], Spend]:
        """By generation, phase and agent."""
        return self._grouped(["generation", "phase", "agent_id"])

    def total(self) -> Spend:
        return sum(self.by("phase").values(), Spend())

    def of_attempt(self, key: str) -> Spend:
        """Tries that were interrupted count too."""
        spends = self._grouped(["attempt"], "attempt = ?2 AND phase != 'grade'", key)
        return spends.get((key,), Spend())

    def fill_in_prices(self, priced: Callable[[Charge], Charge]) -> None:
        """Price the calls whose price was unknown when they were made."""
        rows = self.query(
            f"SELECT id, model, {_TOKENS} FROM calls WHERE experiment = ?1 AND cost_usd IS NULL"
        )
        with self.database.transaction():
            for call_id, model, *counts in rows:
                cost = priced(Charge(TokenUsage(*counts), model)).cost_usd
                self.database.query("UPDATE calls SET cost_usd = ? WHERE id = ?", cost, call_id)

    def _grouped(
        self, columns: list[str], condition: str = "TRUE", *values: object
    ) -> dict[Any, Spend]:
        key = ", ".join(columns)
        rows = self.query(
            "SELECT sum(input_tokens), sum(output_tokens),"
            " sum(cache_creation_input_tokens), sum(cache_read_input_tokens),"
            f" sum(model NOT IN ('{UNREPORTED.model}', '{CUT_SHORT.model}')),"
            " sum(estimated), sum(cost_usd IS NULL),"
            " total(cost_usd), sum(cost_usd IS NULL AND input_tokens + output_tokens"
            " + cache_creation_input_tokens + cache_read_input_tokens = 0),"
            f" sum(model = '{CUT_SHORT.model}'), {key}"
            f" FROM calls WHERE experiment = ?1 AND {self._counts} AND {condition}"
            f" GROUP BY {key} ORDER BY {key}",
            *values,
        )
        return {row[10:]: Spend(TokenUsage(*row[:4]), *row[4:10]) for row in rows}
