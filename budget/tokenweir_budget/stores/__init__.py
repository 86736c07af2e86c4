"""Where counters, leases, keys and the ledger are kept."""

from pathlib import Path

from tokenweir_budget.stores.base import Store


def open_store(location: Path | str) -> Store:
    """A Path is an SQLite file; text is a Redis URL. It connects at its first operation."""
    if isinstance(location, Path):
        from tokenweir_budget.stores.sqlite import SqliteStore

        return SqliteStore(location)
    from tokenweir_budget.stores.redis import RedisStore

    return RedisStore(location)
