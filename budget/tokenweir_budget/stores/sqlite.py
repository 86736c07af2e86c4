"""The embedded store: one SQLite file, which the processes of one host can share."""

from collections.abc import Awaitable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tokenweir_budget.limits import Allowance, Balance
from tokenweir_budget.rates import Backlogs
from tokenweir_budget.stores import base
from tokenweir_budget.stores.base import Batch, Lease, UsageRow
from tokenweir_budget.stores.sqlite_books import Books
from tokenweir_budget.stores.sqlite_schema import connect
from tokenweir_budget.stores.sqlite_worker import SqliteWorker
from tokenweir_budget.tally import Source, Tally


class SqliteStore:
    def __init__(self, path: Path) -> None:
        self._worker = SqliteWorker(partial(connect, path), Books)
        self._submit = self._worker.submit
        # A commit here is never in doubt, so this needn't outlive the writers.
        self._last_batch: dict[str, int] = {}

    def take_rates(
        self, tenant: str, request_time: int, limit_tokens: bool, now: float
    ) -> Awaitable[Backlogs]:
        return self._submit(Books.take_rates, tenant, request_time, limit_tokens, now)

    def hold(self, lease: Lease, allowance: Allowance, now: float) -> Awaitable[Balance | None]:
        return self._submit(Books.hold, lease, allowance, now)

    async def commit(self, batch: Batch, now: float) -> None:
        if batch.number > self._last_batch.get(batch.writer, 0):
            await self._submit(Books.apply, batch, now)
            self._last_batch[batch.writer] = batch.number

    def sweep(self, renew: Sequence[str], now: float) -> Awaitable[int]:
        return self._submit(Books.sweep, renew, now)

    def balance(self, tenant: str, now: float) -> Awaitable[Balance]:
        return self._submit(Books.balance, tenant, now)

    def usage(self, since: float, until: float) -> Awaitable[list[UsageRow]]:
        query = "SELECT * FROM usage WHERE bucket >= ? AND bucket < ?"
        return self._submit(_usage_rows, query, since, until)

    async def buckets(self) -> list[int]:
        return [bucket for (bucket,) in await self._rows("SELECT DISTINCT bucket FROM usage")]

    def merge_bucket(self, bucket: int, into: int) -> Awaitable[None]:
        return self._submit(_merge_bucket, bucket, into)

    async def response_tokens(self, tenant: str, response_id: str) -> int | None:
        query = "SELECT tokens FROM responses WHERE tenant = ? AND id = ?"
        return next((int(row[0]) for row in await self._rows(query, tenant, response_id)), None)

    async def add_key(self, key_id: str, record: str) -> bool:
        query = "INSERT INTO keys SELECT ?, ? WHERE (SELECT count(*) FROM keys) < ? RETURNING id"
        return bool(await self._rows(query, key_id, record, base.MAX_KEYS))

    async def key(self, key_id: str) -> str | None:
        rows = await self._rows("SELECT record FROM keys WHERE id = ?", key_id)
        return rows[0][0] if rows else None

    async def keys(self) -> dict[str, str]:
        return dict(await self._rows("SELECT id, record FROM keys"))

    async def remove_key(self, key_id: str) -> bool:
        return bool(await self._rows("DELETE FROM keys WHERE id = ? RETURNING id", key_id))

    async def secret(self, proposed: str) -> str:
        await self._rows("INSERT OR IGNORE INTO settings VALUES ('secret', ?)", proposed)
        return str((await self._rows("SELECT value FROM settings WHERE name = 'secret'"))[0][0])

    async def check(self) -> list[str]:
        await self._rows("SELECT 1")
        return []

    async def aclose(self) -> None:
        await self._worker.aclose()

    def _rows(self, query: str, *values: object) -> Awaitable[list[Any]]:
        return self._submit(lambda books: books.db.execute(query, values).fetchall())


def _usage_rows(books: Books, query: str, *values: float) -> list[UsageRow]:
    books.write_usage()
    rows = books.db.execute(query, values).fetchall()
    return [UsageRow(row[0], Source(*row[1:4]), Tally(*row[4:])) for row in rows]


def _merge_bucket(books: Books, bucket: int, into: int) -> None:
    for row in _usage_rows(books, "DELETE FROM usage WHERE bucket = ? RETURNING *", bucket):
        books.add_usage(into, row.source, row.used)
