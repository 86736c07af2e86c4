"""Keys made at run time. The store holds only their hashes."""

import hashlib
import hmac
import json
import secrets
import time
from dataclasses import asdict, dataclass

from tokenweir_budget.accountant import Accountant
from tokenweir_budget.limits import Refused
from tokenweir_budget.stores.base import MAX_KEYS

_PREFIX = "tw-"
# So a revoked key fails everywhere within this time.
_TRUST_SECONDS = 1


@dataclass(frozen=True)
class KeyRecord:
    id: str
    tenant: str
    name: str
    created_at: float
    expires_at: float | None
    sha256: str


def new_key() -> str:
    return _PREFIX + secrets.token_hex(24)


class Keyring:
    def __init__(self, accountant: Accountant) -> None:
        self._store, self._breaker = accountant.store, accountant.breaker
        self._clock = accountant.clock
        self._trusted: dict[str, KeyRecord] = {}
        self._trusted_until = 0.0

    async def create(
        self, tenant: str, name: str = "", expires_at: float | None = None
    ) -> tuple[str, KeyRecord]:
        key = new_key()
        digest = _digest(key)
        record = KeyRecord(_id(digest), tenant, name, self._clock(), expires_at, digest)
        with self._breaker:
            if not await self._store.add_key(record.id, json.dumps(asdict(record))):
                raise Refused(f"there are {MAX_KEYS:,} keys already; revoke some")
        return key, record

    async def find(self, key: str) -> KeyRecord | None:
        """None if it is unknown, revoked or expired."""
        if not key.startswith(_PREFIX):
            return None
        if time.monotonic() > self._trusted_until:
            self._trusted, self._trusted_until = {}, time.monotonic() + _TRUST_SECONDS
        trusted, digest = self._trusted, _digest(key)
        if digest not in trusted:
            with self._breaker:
                stored = await self._store.key(_id(digest))
            if not stored or not hmac.compare_digest((found := _read(stored)).sha256, digest):
                return None
            trusted[digest] = found
        record = trusted[digest]
        return record if record.expires_at is None or record.expires_at > self._clock() else None

    async def records(self) -> list[KeyRecord]:
        with self._breaker:
            stored = await self._store.keys()
        return sorted(map(_read, stored.values()), key=lambda record: record.created_at)

    async def revoke(self, key_id: str) -> bool:
        with self._breaker:
            removed = await self._store.remove_key(key_id)
        self._trusted = {}
        return removed


def _digest(key: str) -> str:
    # Keys are 192 random bits, so a fast hash is enough.
    return hashlib.sha256(key.encode()).hexdigest()


def _id(digest: str) -> str:
    return f"key_{digest[:16]}"


def _read(stored: str) -> KeyRecord:
    return KeyRecord(**json.loads(stored))
