"""Reserve, settle, expiry and the turn of a period, on both stores, against a plain model."""

import itertools
import math
from datetime import UTC, datetime

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tokenweir_budget import Allowance, Budget, Source, Tally
from tokenweir_budget.stores.base import LEASE_SECONDS, Batch, Lease, Settlement

BUDGETS = (
    Budget(100, "tokens", "hour"),
    Budget(250, "tokens", "day"),
    Budget(900, "nano_usd", "month"),
    Budget(700, "tokens", "total"),
)
ALLOWANCE = Allowance(BUDGETS, max_concurrent_requests=4)
PERIOD_NAMES = {"hour": "%Y%m%d%H", "day": "%Y%m%d", "month": "%Y%m", "total": ""}
# Two steps of the clock before an hour, a day and a month end together.
START = datetime(2027, 1, 31, 23, 59, 15, tzinfo=UTC).timestamp()


def tally(tokens):
    return Tally(1, tokens // 2, tokens - tokens // 2, 3 * tokens)


def test_the_store_agrees_with_the_model(store, wait):
    names = (f"name-{number}" for number in itertools.count())
    # Each run has its own tenant. Sweeps are global, which is harmless as they only expire.

    class Books(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.source, self.now = Source(next(names), "key", "model"), START
            self.open = {}  # lease id -> tokens
            self.expires = {}  # lease id -> when, until it has expired
            self.charges = {}  # lease id -> when, tally
            self.batch = Batch(next(names), 0, [])

        def spent(self, budget):
            def period(moment):
                return datetime.fromtimestamp(moment, UTC).strftime(PERIOD_NAMES[budget.per])

            current = (used for at, used in self.charges.values() if period(at) == period(self.now))
            return sum(map(budget.amount_of, current))

        def held(self, budget):
            return sum(budget.amount_of(tally(self.open[each])) for each in self.expires)

        @rule(tokens=st.integers(0, 70))
        def reserve(self, tokens):
            fits = len(self.expires) < 4 and all(
                self.spent(each) + self.held(each) + each.amount_of(tally(tokens)) <= each.limit
                for each in BUDGETS
            )
            lease = Lease(next(names), self.source, tally(tokens))
            assert (wait(lambda: store.hold(lease, ALLOWANCE, self.now)) is None) == fits
            if fits:
                self.open[lease.id], self.expires[lease.id] = tokens, self.now + LEASE_SECONDS

        @precondition(lambda self: self.open)
        @rule(which=st.integers(0, 9), share=st.sampled_from([0, 0.5, 1]))
        def settle(self, which, share):
            lease_id = list(self.open)[which % len(self.open)]
            used = tally(int(self.open.pop(lease_id) * share))
            self.expires.pop(lease_id, None)
            self.charges[lease_id] = (self.charges.get(lease_id, [self.now])[0], used)
            settlement = Settlement(self.source, used, lease_id)
            self.batch = Batch(self.batch.writer, self.batch.number + 1, [settlement])
            wait(lambda: store.commit(self.batch, self.now))

        @rule()
        def send_the_last_settlement_again(self):
            wait(lambda: store.commit(self.batch, self.now))

        @rule(seconds=st.sampled_from([0, 20, 31, 3600, 86_400]), renewed=st.integers(0, 4))
        def pass_time_and_sweep(self, seconds, renewed):
            self.now += seconds
            renew = list(self.open)[:renewed]
            wait(lambda: store.sweep(renew, self.now))
            for lease_id in list(self.expires):
                if lease_id in renew:
                    self.expires[lease_id] = self.now + LEASE_SECONDS
                elif self.expires[lease_id] <= self.now:
                    del self.expires[lease_id]
                    self.charges[lease_id] = (self.now, tally(self.open[lease_id]))
            # The store forgets after a week, and so must we.
            for lease_id in [each for each in self.open if each in self.charges]:
                if self.now - self.charges[lease_id][0] > 6 * 86_400:
                    del self.open[lease_id]

        @invariant()
        def counters_match_and_no_budget_is_passed(self):
            balance = wait(lambda: store.balance(self.source.tenant, self.now))
            for budget in BUDGETS:
                assert balance.spent(budget) == self.spent(budget)
                assert balance.held(budget) == self.held(budget)
                assert balance.spent(budget) + balance.held(budget) <= budget.limit

        def teardown(self):
            rows = wait(lambda: store.usage(0, math.inf))
            in_ledger = sum(row.used.tokens for row in rows if row.source == self.source)
            assert in_ledger == self.spent(BUDGETS[-1])

    run_state_machine_as_test(Books, settings=settings(max_examples=40, stateful_step_count=40))
