"""What a tenant is allowed, where it stands, and the ways it can be refused."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tokenweir_budget.periods import Period, period_starts
from tokenweir_budget.tally import Tally

Unit = Literal["tokens", "nano_usd"]


class Budget(NamedTuple):
    limit: int
    unit: Unit = "tokens"
    per: Period = "total"

    def amount_of(self, tally: Tally) -> int:
        return tally.tokens if self.unit == "tokens" else tally.nano_usd


@dataclass(frozen=True, slots=True)
class Allowance:
    budgets: tuple[Budget, ...] = ()
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    max_concurrent_requests: int | None = None
    # For budget that other requests hold.
    wait_seconds: float = 30


class Refused(Exception):
    """The allowance has no room for a request."""


class BudgetSpent(Refused):
    """Waiting helps only if it is for the next period."""

    def __init__(self, budget: Budget, unspent: int, needed: int) -> None:
        super().__init__(f"{needed} {budget.unit} needed, {unspent} unspent")
        self.budget, self.unspent, self.needed = budget, unspent, needed


class Throttled(Refused):
    """`limit` is a field of Allowance."""

    def __init__(self, limit: str, retry_after: float) -> None:
        super().__init__(limit)
        self.limit, self.retry_after = limit, retry_after


class Balance(dict[str, int]):
    """A tenant's counters, under the names that both stores keep them by.

    Holds belong to no period: they count against whichever is current, and a request is charged
    to the one it ends in. So spent + held stays within a budget across the turn of a period.
    """

    def __missing__(self, field: str) -> int:
        return 0

    @classmethod
    def at(cls, now: float, stored: Mapping[str, int]) -> "Balance":
        balance = cls(stored)
        balance.turn_periods(now)
        return balance

    def spent(self, budget: Budget) -> int:
        return self[f"{budget.per}_{budget.unit}"]

    def held(self, budget: Budget) -> int:
        return self[f"held_{budget.unit}"]

    def has_slot(self, allowance: Allowance) -> bool:
        most = allowance.max_concurrent_requests
        return most is None or self["held_requests"] < most

    def has_room(self, allowance: Allowance, wanted: Tally) -> bool:
        return all(
            self.spent(budget) + self.held(budget) + budget.amount_of(wanted) <= budget.limit
            for budget in allowance.budgets
        )

    def turn_periods(self, now: float) -> None:
        # Never backwards, as a replica's clock may lag.
        for period, start in period_starts(now).items():
            if start > self[f"{period}_start"]:
                self.update({f"{period}_start": start, f"{period}_tokens": 0})
                self[f"{period}_nano_usd"] = 0

    def hold(self, amount: Tally, sign: int = 1) -> None:
        self["held_requests"] += sign
        self["held_tokens"] += sign * amount.tokens
        self["held_nano_usd"] += sign * amount.nano_usd

    def charge(self, amount: Tally, first_charged_at: float | None = None) -> None:
        """A correction leaves alone the periods that began after the charge it corrects."""
        for period in ("hour", "day", "month", "total"):
            if first_charged_at is None or self[f"{period}_start"] <= first_charged_at:
                self[f"{period}_tokens"] += amount.tokens
                self[f"{period}_nano_usd"] += amount.nano_usd
