"""Token counting, limits, reservations and the ledger. `Accountant` is the way in."""

from tokenweir_budget.accountant import Accountant
from tokenweir_budget.demand import Demand
from tokenweir_budget.limits import Allowance, Budget, BudgetSpent, Refused, Throttled
from tokenweir_budget.stores import open_store
from tokenweir_budget.stores.base import StoreUnavailable
from tokenweir_budget.tally import Price, Source, Tally

__all__ = [
    "Accountant",
    "Allowance",
    "Budget",
    "BudgetSpent",
    "Demand",
    "Price",
    "Refused",
    "Source",
    "StoreUnavailable",
    "Tally",
    "Throttled",
    "open_store",
]
