"""Seeded clients that ask, and sometimes hang up, until they are told that the budget is spent."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import StrEnum
from random import Random

import aiohttp
import orjson

from benchmarks.budget.prose import passage
from benchmarks.budget.upstream import Json
from benchmarks.overhead.servers import Server
from benchmarks.overhead.text import MODEL

CLIENTS = 200
HANG_UP_SHARE = 0.2
_STREAM_SHARE = 0.6
_MOST_REQUESTS_EACH = 500
_CAPS = (None, None, 16, 64, 128, 256, 400, 1000, 4000)
_SENTENCES_A_TURN = (1, 1, 3, 10, 30, 80)


class Outcome(StrEnum):
    COMPLETED = "completed"
    LEFT_MID_STREAM = "stream left midway"
    LEFT_EARLY = "stream left before a token"
    LEFT_PLAIN = "plain call left"
    LEASE_EXPIRED = "killed replica's leases"
    CUT = "cut by the kill, no lease left"
    THROTTLED = "rate_limit_exceeded"
    REFUSED = "insufficient_quota"
    FAILED = "failed"


@dataclass(frozen=True)
class Sent:
    """Each has a key of its own, so the ledger by key says what this very request was charged."""

    user: str
    key_id: str
    replica: str
    outcome: Outcome


@dataclass(frozen=True)
class _Plan:
    body: Json
    # For a stream, the chunks of content to read before hanging up; else seconds to wait.
    patience: float | None


@dataclass
class Crowd:
    session: aiohttp.ClientSession
    replicas: list[Server]
    new_key: Callable[[], Awaitable[Json]]
    seed: int
    killed: Server | None = None
    sent: list[Sent] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    async def client(self, number: int) -> None:
        random = Random(f"{self.seed}-{number}")
        plan = _plan(random)
        for turn in range(_MOST_REQUESTS_EACH):
            user, key = f"{self.seed}-{number}-{turn}", await self.new_key()
            running = [replica for replica in self.replicas if replica is not self.killed]
            replica = running[number % len(running)]
            outcome = await self._attempt(replica, key["key"], user, plan)
            self.sent.append(Sent(user, key["id"], replica.name, outcome))
            if outcome is Outcome.REFUSED:
                return
            if outcome in (Outcome.THROTTLED, Outcome.CUT, Outcome.FAILED):
                await asyncio.sleep(1)
            else:
                plan = _plan(random)

    async def _attempt(self, replica: Server, key: str, user: str, plan: _Plan) -> Outcome:
        stream = plan.body["stream"]
        try:
            async with (
                asyncio.timeout(None if stream else plan.patience),
                self.session.post(
                    f"{replica.url}/v1/chat/completions",
                    json=plan.body | {"user": user},
                    headers={"authorization": f"Bearer {key}"},
                ) as response,
            ):
                if stream and response.ok:
                    return await self._read_stream(response, plan.patience)
                answer = await response.json()
                return Outcome.COMPLETED if response.ok else self._refusal(answer)
        except aiohttp.ClientError as error:
            return Outcome.CUT if replica is self.killed else self._failure(repr(error))
        except TimeoutError:
            return Outcome.LEFT_PLAIN

    async def _read_stream(self, response: aiohttp.ClientResponse, chunks: float | None) -> Outcome:
        if chunks == 0:
            return Outcome.LEFT_EARLY
        seen = 0
        async for line in response.content:
            if line.startswith(b"data: [DONE]"):
                return Outcome.COMPLETED
            if line.startswith(b"data: "):
                event = orjson.loads(line.removeprefix(b"data: "))
                if "error" in event:  # after a keep-alive, a refusal comes under status 200
                    return self._refusal(event)
                seen += any(choice["delta"].get("content") for choice in event["choices"])
                if seen == chunks:
                    return Outcome.LEFT_MID_STREAM
        raise aiohttp.ClientPayloadError("the stream ended without [DONE]")

    def _refusal(self, answer: Json) -> Outcome:
        code = answer["error"]["code"]
        return (
            Outcome(code) if code in (Outcome.THROTTLED, Outcome.REFUSED) else self._failure(code)
        )

    def _failure(self, cause: str) -> Outcome:
        self.failures.append(cause)
        return Outcome.FAILED


def _plan(random: Random) -> _Plan:
    roles = ["user", *["assistant", "user"] * random.choice((0, 0, 1))]
    messages = [
        {"role": role, "content": passage(random, random.choice(_SENTENCES_A_TURN))}
        for role in roles
    ]
    body: Json = {"model": MODEL, "messages": messages, "stream": random.random() < _STREAM_SHARE}
    if cap := random.choice(_CAPS):
        body[random.choice(("max_tokens", "max_completion_tokens"))] = cap
    if random.random() >= HANG_UP_SHARE:
        return _Plan(body, None)
    if body["stream"]:
        return _Plan(body, 0 if random.random() < 1 / 3 else random.randint(1, 60))
    return _Plan(body, random.uniform(0.05, 2))
