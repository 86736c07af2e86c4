"""Per-minute limits, as buckets that hold a minute's worth and refill evenly.

A bucket is stored as one number: the microsecond at which it is full again. Using it moves that on.
"""

from typing import NamedTuple

from tokenweir_budget.limits import Allowance, Throttled

MICROSECONDS = 1_000_000
WINDOW = 60 * MICROSECONDS


def refill_time(amount: int, per_minute: int | None) -> int:
    return amount * WINDOW // per_minute if per_minute else 0


class Backlogs(NamedTuple):
    """How long until each bucket is full, in microseconds, and whether a request was let in."""

    admitted: bool
    requests: int
    tokens: int


class Rate(NamedTuple):
    limit: int
    remaining: int
    seconds_to_full: float


class Rates(NamedTuple):
    by_unit: dict[str, Rate]
    refusal: Throttled | None


def read_rates(allowance: Allowance, backlogs: Backlogs) -> Rates:
    limits = {"requests": allowance.requests_per_minute, "tokens": allowance.tokens_per_minute}
    by_unit, waits = {}, {}
    for unit, limit in limits.items():
        if limit:
            backlog: int = getattr(backlogs, unit)
            remaining = max(0, (WINDOW - backlog) * limit // WINDOW)
            by_unit[unit] = Rate(limit, remaining, backlog / MICROSECONDS)
            waits[f"{unit}_per_minute"] = backlog + refill_time(1, limit) - WINDOW
    if backlogs.admitted:
        return Rates(by_unit, None)
    longest = max(waits, key=waits.__getitem__)
    return Rates(by_unit, Throttled(longest, waits[longest] / MICROSECONDS))
