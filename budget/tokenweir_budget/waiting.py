"""Requests that wait for budget which others hold."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from tokenweir_budget.limits import Balance, Throttled
from tokenweir_budget.stores.base import StoreUnavailable

# Other processes' settlements are found by looking.
_LOOK_EVERY_SECONDS = 0.1
_MAX_WAITING = 10_000


class WaitingLine:
    """One tenant's waiters share each reading of its balance, the longest-waiting first."""

    def __init__(self, read_balance: Callable[[], Awaitable[Balance]]) -> None:
        self._read_balance = read_balance
        self._waiters: list[asyncio.Future[Balance]] = []
        self._changed = asyncio.Event()
        self._looking: asyncio.Task[None] | None = None

    def notify(self) -> None:
        self._changed.set()

    def next_balance(self) -> asyncio.Future[Balance]:
        """A waiter that goes for the room it sees should `hold` it there, so others don't."""
        if len(self._waiters) >= _MAX_WAITING:
            raise Throttled("budgets", 1)
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._looking = self._looking or asyncio.create_task(self._look())
        return waiter

    async def _look(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOOK_EVERY_SECONDS):
                await self._changed.wait()
        self._changed.clear()
        reading: Balance | StoreUnavailable
        try:
            reading = await self._read_balance()
        except StoreUnavailable as error:
            reading = error
        waiters, self._waiters, self._looking = self._waiters, [], None
        for waiter in waiters:
            if waiter.cancelled():
                continue
            if isinstance(reading, Balance):
                waiter.set_result(reading)
            else:
                waiter.set_exception(StoreUnavailable(reading))
