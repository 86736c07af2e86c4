import asyncio
from pathlib import Path

import pytest

from tokenweir_budget import open_store


@pytest.fixture
def location(store_config):
    return store_config.get("redis_url") or Path(store_config["state_dir"], "books.db")


@pytest.fixture
def wait():
    """Runs an awaitable that `make` returns, on one loop for the whole test."""

    async def awaited(make):
        return await make()

    with asyncio.Runner() as runner:
        yield lambda make: runner.run(awaited(make))


@pytest.fixture
def store(location, wait):
    opened = open_store(location)
    yield opened
    wait(opened.aclose)
