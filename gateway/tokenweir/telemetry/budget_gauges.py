"""Budget gauges. They are read from the store at each scrape, so every replica shows the same."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily

from tokenweir.config.policy import Policy
from tokenweir_budget import Accountant, StoreUnavailable
from tokenweir_budget.tally import NANO_USD

_FIGURES = {
    "limit": "The budget",
    "used": "Spent in the current period",
    "remaining": "Not yet spent in the current period",
    "reserved": "Held by running requests",
}


@dataclass
class _Families:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


async def budget_exposition(accountant: Accountant, policies: Mapping[str, Policy]) -> bytes:
    gauges = [
        GaugeMetricFamily(f"tokenweir_budget_{name}", meaning, labels=["tenant", "unit", "per"])
        for name, meaning in _FIGURES.items()
    ]
    budgets = {name: p.allowance.budgets for name, p in policies.items() if p.budgets}
    with suppress(StoreUnavailable):
        balances = await asyncio.gather(*map(accountant.balance, budgets))
        for (tenant, its_budgets), balance in zip(budgets.items(), balances, strict=True):
            for budget in its_budgets:
                unit, scale = ("tokens", 1) if budget.unit == "tokens" else ("usd", NANO_USD)
                used = balance.spent(budget)
                amounts = (budget.limit, used, max(budget.limit - used, 0), balance.held(budget))
                for gauge, amount in zip(gauges, amounts, strict=True):
                    gauge.add_metric([tenant, unit, budget.per], amount / scale)
    up = GaugeMetricFamily("tokenweir_store_up", "Whether the store answers", accountant.available)
    return generate_latest(_Families([*gauges, up]))
