"""The library on its own: fitting, waiting, leases and settlement."""

import asyncio
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenweir_budget import (
    Accountant,
    Allowance,
    Budget,
    BudgetSpent,
    Demand,
    Price,
    Source,
    Tally,
    Throttled,
)
from tokenweir_budget.demand import LEAST_CAP
from tokenweir_budget.limits import Balance

ACME, THOUSAND = Source("acme"), Budget(1000)
ALLOWANCE = Allowance((THOUSAND,))


@given(
    prompts=st.tuples(st.integers(0, 900), st.integers(0, 900)).map(sorted),
    cap=st.integers(0, 5000),
    choices=st.integers(1, 3),
    prices=st.tuples(*[st.integers(0, 3000)] * 3),
    limits=st.tuples(st.integers(0, 9000), st.integers(0, 9000)),
)
def test_a_demand_is_cut_no_more_than_it_must_be(prompts, cap, choices, prices, limits):
    budgets, price = (Budget(limits[0]), Budget(limits[1], "nano_usd")), Price(*prices)

    def fits(prompt, cap):
        worst = Demand(prompt, cap, choices, price).worst()
        return all(budget.amount_of(worst) <= budget.limit for budget in budgets)

    demand = Demand(prompts[1], cap, choices, price, prompts[0])
    if not fits(prompts[0], min(cap, LEAST_CAP)):
        with pytest.raises(BudgetSpent):
            demand.within(budgets, Balance())
        return
    cut = demand.within(budgets, Balance())
    assert fits(cut.prompt, cut.cap)
    assert min(cap, LEAST_CAP) <= cut.cap <= cap
    assert cut.cap == cap or not fits(prompts[1], cut.cap + 1)
    assert cut.prompt == prompts[1] or not fits(cut.prompt + 1, cut.cap)
    assert price.cost(cut.prompt, cut.cap * choices, cut.prompt // 2) <= cut.worst().nano_usd


def test_a_request_waits_for_room_while_a_smaller_one_goes_ahead(store, wait):
    async def story():
        books = Accountant(store)
        first, second, small = (books.reservation(ACME, ALLOWANCE) for _ in range(3))
        await first.reserve(Demand(100, 500))
        waiting = asyncio.create_task(second.reserve(Demand(100, 500)))
        await asyncio.sleep(0.25)
        assert await small.reserve(Demand(10, 40)) == Demand(10, 40)
        assert not waiting.done()
        await first.settle(Tally(1, 100, 400))
        await small.settle(Tally(1, 10, 40))
        assert (await waiting).cap == 350

    wait(story)


def test_a_wait_has_an_end(store, wait):
    books, brief = Accountant(store), Allowance((THOUSAND,), wait_seconds=0.2)
    wait(lambda: books.reservation(ACME, brief).reserve(Demand(100, 800)))
    with pytest.raises(Throttled):
        wait(lambda: books.reservation(ACME, brief).reserve(Demand(100, 800)))


def test_nobody_is_refused_on_a_bound(store, wait):
    async def recount():
        return Demand(100, 800)

    reservation = Accountant(store).reservation(ACME, ALLOWANCE)
    assert wait(lambda: reservation.reserve(Demand(5000, 800), recount)) == Demand(100, 800)


def test_a_running_lease_is_renewed_and_a_dead_ones_is_charged(store, wait):
    now = 1_800_000_000

    async def story():
        nonlocal now
        alive, stalled = Accountant(store, lambda: now), Accountant(store, lambda: now)
        await alive.reservation(ACME, ALLOWANCE).reserve(Demand(10, 90))
        late = stalled.reservation(ACME, ALLOWANCE)
        await late.reserve(Demand(100, 200))
        for _ in range(10):
            now += 10
            await alive.tick()
        balance = await alive.balance("acme")
        assert (balance.spent(THOUSAND), balance.held(THOUSAND)) == (300, 100)
        for _ in range(2):
            await late.settle(Tally(1, 100, 20))
        assert [row.used for row in await alive.usage()] == [Tally(1, 100, 20)]
        assert (await alive.balance("acme")).spent(THOUSAND) == 120

    wait(story)


def test_cancelling_at_any_moment_leaves_nothing_held(store, wait):
    chance, books, settled = random.Random(1), Accountant(store), []

    async def request():
        reservation, used = books.reservation(ACME, ALLOWANCE), Tally()
        try:
            await reservation.reserve(Demand(1, 200))
            await asyncio.sleep(0.002)
            used = Tally(1, 1, 1)
        finally:
            settled.append(used.tokens)
            await reservation.settle(used)

    async def story():
        tasks = [asyncio.create_task(request()) for _ in range(200)]
        for task in chance.sample(tasks, len(tasks)):
            await asyncio.sleep(chance.choice([0, 0, 0.001]))
            task.cancel()
        await asyncio.wait(tasks)
        await books.tick()
        return await books.balance("acme")

    balance = wait(story)
    assert (balance.held(THOUSAND), balance["held_requests"], books.leases) == (0, 0, set())
    assert balance.spent(THOUSAND) == sum(settled)


def test_a_large_cap_is_not_starved_by_small_requests(store, wait):
    books, brief = Accountant(store), Allowance((THOUSAND,), wait_seconds=1)
    wait(lambda: books.reservation(ACME, brief).reserve(Demand(10, 40)))
    assert wait(lambda: books.reservation(ACME, brief).reserve(Demand(100, 5000))).cap == 850
