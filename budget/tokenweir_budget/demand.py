"""The worst that a request could spend, and how it shrinks to fit a budget."""

from dataclasses import dataclass, replace

from tokenweir_budget.limits import Balance, Budget, BudgetSpent
from tokenweir_budget.tally import Price, Tally

LEAST_CAP = 256


@dataclass(frozen=True, slots=True)
class Demand:
    """`prompt` may have an ample margin; `least_prompt` is what must be reserved in any case."""

    prompt: int
    cap: int = 0
    choices: int = 1
    price: Price = Price()  # noqa: RUF009 - a tuple
    least_prompt: int | None = None

    def worst(self) -> Tally:
        output = self.cap * self.choices
        return Tally(
            1, self.prompt, output, self.price.most(self.prompt, output), estimated_requests=1
        )

    def within(self, budgets: tuple[Budget, ...], balance: Balance) -> "Demand":
        """Give up output down to LEAST_CAP, then some margin. Others' holds don't count."""
        least_prompt = self.prompt if self.least_prompt is None else self.least_prompt
        least = replace(self, prompt=least_prompt, cap=min(self.cap, LEAST_CAP))
        terms = []
        for budget in budgets:
            unspent = budget.limit - balance.spent(budget)
            if (needed := budget.amount_of(least.worst())) > unspent:
                raise BudgetSpent(budget, max(unspent, 0), needed)
            if budget.unit == "tokens":
                terms.append((unspent, 1, self.choices))
            else:
                output_price = self.price.output * self.choices
                terms.append((unspent * 1000, self.price.dearest_input, output_price))
        cap, prompt = self.cap, self.prompt
        for room, per_input, per_cap in terms:
            if per_cap:
                cap = min(cap, max(least.cap, (room - prompt * per_input) // per_cap))
        for room, per_input, per_cap in terms:
            if per_input:
                prompt = min(prompt, (room - cap * per_cap) // per_input)
        return replace(self, prompt=prompt, cap=cap)

    def nearly(self, budgets: tuple[Budget, ...], balance: Balance) -> "Demand":
        """Cut to fit beside others' holds, if that leaves three quarters of the cap."""
        free = tuple(each._replace(limit=each.limit - balance.held(each)) for each in budgets)
        try:
            cut = self.within(free, balance)
        except BudgetSpent:
            return self
        return cut if 4 * cut.cap >= 3 * self.cap else self
