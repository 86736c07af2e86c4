"""The baseline: one FastAPI route that parses a request and forwards it. No keys, no metrics."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
import orjson
from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, aiohttp.ClientSession]]:
    async with aiohttp.ClientSession(
        f"{os.environ['UPSTREAM_URL']}/",
        # Idle connections go before vLLM, at 5 s, would close them.
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
        headers={"content-type": "application/json"},
    ) as session:
        yield {"session": session}


app = FastAPI(lifespan=lifespan)


@app.post("/v1/chat/completions")
async def relay(request: Request) -> Response:
    body = await request.body()
    streamed = orjson.loads(body).get("stream")
    reply = await request.state.session.post("chat/completions", data=body)
    if streamed:
        return StreamingResponse(_chunks(reply), reply.status, media_type=reply.content_type)
    return Response(await reply.read(), reply.status, media_type=reply.content_type)


async def _chunks(reply: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    async with reply:
        async for chunk in reply.content.iter_any():
            yield chunk
