"""Sets the ledger against what the upstream served, request by request."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from benchmarks.budget.clients import CLIENTS, Outcome
from benchmarks.budget.scenario import BUDGET, Accounts

_LEAST_USABLE = 0.95


@dataclass
class Row:
    """The requests that ended one way."""

    requests: int = 0
    reached_upstream: int = 0
    estimated: int = 0
    # Those whose input or output was charged otherwise than served.
    inexact: int = 0
    served: int = 0
    charged: int = 0
    input_error: int = 0
    output_error: int = 0


@dataclass(frozen=True)
class Verdict:
    target: str
    found: str
    met: bool | None  # None for a figure that is only reported


@dataclass(frozen=True)
class Result:
    store: str
    kill: bool
    seconds: float
    served: int
    charged: int
    outcomes: dict[Outcome, Row]
    targets: list[Verdict]


def judge(store: str, kill: bool, accounts: Accounts) -> Result:
    rows = _rows(accounts)
    served = sum(call.input_tokens + call.output_tokens for call in accounts.served)
    charged = sum(
        row["input_tokens"] + row["output_tokens"] for row in accounts.charged_by_key.values()
    )

    def total(metric: str) -> int:
        return int(sum(metrics.get(metric, 0) for metrics in accounts.metrics))

    def overshoot(spent: int) -> str:
        return f"{max(spent - BUDGET, 0):,} ({spent:,} of {BUDGET:,})"

    def none(what: str, count: int, detail: str = "") -> Verdict:
        return Verdict(f"no {what}", f"{count:,}{detail}", count == 0)

    completed, refused = rows[Outcome.COMPLETED], rows[Outcome.REFUSED].requests
    used, reserved = (int(accounts.metrics[0][f"budget_{name}"]) for name in ("used", "reserved"))
    turned_away = rows[Outcome.REFUSED].inexact + rows[Outcome.THROTTLED].inexact
    causes = "".join(f"; {n} x {cause}" for cause, n in Counter(accounts.failures).items())
    targets = [
        Verdict("overshoot 0 by the ledger", overshoot(charged), charged <= BUDGET),
        # It differs from the ledger by the error on abandoned requests, which has no target.
        Verdict("served past the budget", overshoot(served), None),
        Verdict(
            "completed requests charged exactly as served",
            f"{completed.requests - completed.inexact:,} of {completed.requests:,}",
            completed.requests > 0 and not completed.inexact,
        ),
        Verdict("the budget's counter equals the ledger", f"{used:,}", used == charged),
        Verdict("every client ends on insufficient_quota", str(refused), refused == CLIENTS),
        none("tokens left reserved", reserved),
        none("upstream calls left running", sum(call.running for call in accounts.served)),
        none("settlements over their reservation", total("reservation_overruns_total")),
        none("refusals charged", turned_away),
        none("other errors", len(accounts.failures), causes),
    ]
    expired, orphaned = total("leases_expired_total"), rows[Outcome.LEASE_EXPIRED].requests
    if kill:
        found = f"{expired} expired, {orphaned} charged"
        targets.append(Verdict("the dead replica's leases expire", found, 0 < orphaned == expired))
    else:
        target, share = f"at least {_LEAST_USABLE:.0%} of the budget served", served / BUDGET
        targets.insert(2, Verdict(target, f"{share:.2%}", share >= _LEAST_USABLE))
        targets.append(none("leases expired", expired))
    seen = {outcome: row for outcome, row in rows.items() if row.requests}
    return Result(store, kill, accounts.seconds, served, charged, seen, targets)


def _rows(accounts: Accounts) -> dict[Outcome, Row]:
    calls = defaultdict(list)
    for call in accounts.served:
        calls[call.user].append(call)
    rows = {outcome: Row() for outcome in Outcome}
    for sent in accounts.sent:
        row, charge = rows[sent.outcome], accounts.charged_by_key.get(sent.key_id, {})
        served_input = sum(call.input_tokens for call in calls[sent.user])
        served_output = sum(call.output_tokens for call in calls[sent.user])
        input_error = charge.get("input_tokens", 0) - served_input
        output_error = charge.get("output_tokens", 0) - served_output
        row.requests += 1
        row.reached_upstream += bool(calls[sent.user])
        row.estimated += charge.get("estimated_requests", 0)
        row.inexact += bool(input_error or output_error)
        row.served += served_input + served_output
        row.charged += charge.get("input_tokens", 0) + charge.get("output_tokens", 0)
        row.input_error += input_error
        row.output_error += output_error
    return rows
