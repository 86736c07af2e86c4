"""The connection to one client, over plain ASGI."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import asynccontextmanager
from time import perf_counter

from starlette.types import Receive, Scope, Send

from tokenweir.errors import GatewayError, client_left
from tokenweir.relay.sse import KEEP_ALIVE
from tokenweir.reply import Reply

_STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}


class Client:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.query: str = scope["query_string"].decode("latin-1")
        self.headers: dict[str, str] = {}
        for raw_name, raw_value in scope["headers"]:
            name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
            self.headers[name] = f"{self.headers[name]},{value}" if name in self.headers else value
        # Sent with whatever the answer turns out to be.
        self.reply_headers: dict[str, str] = {}
        self.streaming = False
        self._receive = receive
        self._send = send
        self._last_write_at = 0.0

    async def read_body(self, limit: int) -> bytes:
        size = int(self.headers.get("content-length", 0))
        pieces: list[bytes] = []
        received = 0
        while max(size, received) <= limit:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise client_left()
            pieces.append(message["body"])
            received += len(message["body"])
            if not message.get("more_body") and received <= limit:
                return b"".join(pieces)
        raise GatewayError(413, "body_too_large", f"The request body is over {limit:,} bytes.")

    @asynccontextmanager
    async def attended(self, keep_alive_every: float | None = None) -> AsyncIterator[None]:
        """Interrupt the block if the client leaves, and fill a stream's silences meanwhile."""
        self._last_write_at = perf_counter()
        try:
            async with asyncio.timeout(None) as block:
                watcher = asyncio.create_task(self._watch(block, keep_alive_every))
                try:
                    yield
                finally:
                    watcher.cancel()
        except TimeoutError:
            if block.expired():
                raise client_left() from None
            raise

    async def begin_stream(self) -> None:
        if not self.streaming:
            self.streaming = True
            await self._start(200, _STREAM_HEADERS)

    def write(self, frames: bytes) -> Awaitable[None]:
        """Waits while the client's buffers are full."""
        self._last_write_at = perf_counter()
        return self._send({"type": "http.response.body", "body": frames, "more_body": True})

    async def end(self, reply: Reply) -> None:
        if not self.streaming:
            body_headers = {"content-type": "application/json", "content-length": len(reply.body)}
            await self._start(reply.status, {**body_headers, **reply.headers})
        await self._send({"type": "http.response.body", "body": reply.body})

    async def _start(self, status: int, headers: Mapping[str, object]) -> None:
        merged = {**headers, **self.reply_headers}
        encoded = [(name.encode(), str(value).encode()) for name, value in merged.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": encoded})

    async def _watch(self, block: asyncio.Timeout, keep_alive_every: float | None) -> None:
        while keep_alive_every and not await self._left_within(
            self._silence_left(keep_alive_every)
        ):
            if self._silence_left(keep_alive_every) <= 0:
                await self.begin_stream()
                await self.write(KEEP_ALIVE)
        await self._until_gone()
        block.reschedule(0)

    def _silence_left(self, allowed: float) -> float:
        return self._last_write_at + allowed - perf_counter()

    async def _left_within(self, seconds: float) -> bool:
        try:
            async with asyncio.timeout(seconds):
                await self._until_gone()
        except TimeoutError:
            return False
        return True

    async def _until_gone(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
