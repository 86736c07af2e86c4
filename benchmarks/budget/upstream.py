"""A simulated vLLM that writes at a steady pace and keeps its own account, at `GET /served`."""

import argparse
import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from typing import Any

import orjson
import uvloop
from aiohttp import web

from benchmarks.budget.prose import answer_tokens, prompt_tokens
from benchmarks.overhead.text import MODEL

TOKENS_A_SECOND = 80
_PREFILL_TOKENS_A_SECOND = 10_000
_LEAST_PREFILL_SECONDS = 0.1
# How long an answer would be with no cap.
_LENGTHS = (20, 60, 120, 200, 300, 500)

Json = dict[str, Any]


@dataclass
class Served:
    """The prompt counts in full from its arrival; an output token, once it is generated."""

    user: str
    input_tokens: int
    output_tokens: int = 0
    running: bool = True

    def usage(self) -> Json:
        return {
            "prompt_tokens": self.input_tokens,
            "completion_tokens": self.output_tokens,
            "total_tokens": self.input_tokens + self.output_tokens,
        }


_by_request_id: dict[str, list[Served]] = {}


async def _chat(request: web.Request) -> web.StreamResponse:
    """A closed connection cancels this, as it aborts a request in vLLM."""
    body, request_id = await request.json(), request.headers["x-request-id"]
    served = Served(body["user"], prompt_tokens(body["messages"]))
    # A list, so that a request sent twice is billed twice.
    _by_request_id.setdefault(request_id, []).append(served)
    random = Random(served.user)
    length = random.choice(_LENGTHS)
    cap = body.get("max_completion_tokens") or body.get("max_tokens") or length + 1
    texts = _generate(served, answer_tokens(random, min(length, cap)))
    reason = "length" if cap <= length else "stop"
    envelope = {"id": f"chatcmpl-{request_id}", "created": int(time.time()), "model": MODEL}
    try:
        if body.get("stream"):
            return await _stream(request, body, envelope, served, texts, reason)
        message = {"role": "assistant", "content": "".join([text async for text in texts])}
        choices = [{"index": 0, "message": message, "finish_reason": reason}]
        answer = {"object": "chat.completion", "choices": choices, "usage": served.usage()}
        return web.json_response(envelope | answer)
    finally:
        served.running = False


async def _generate(served: Served, tokens: list[str]) -> AsyncIterator[str]:
    """Paced by the clock: on a busy machine a piece holds several tokens, as vLLM's do."""
    await asyncio.sleep(_LEAST_PREFILL_SECONDS + served.input_tokens / _PREFILL_TOKENS_A_SECOND)
    began = time.monotonic()
    while (done := served.output_tokens) < len(tokens):
        if done:
            await asyncio.sleep(1 / TOKENS_A_SECOND)
        due = 1 + int((time.monotonic() - began) * TOKENS_A_SECOND)
        served.output_tokens = min(due, len(tokens))
        if served.output_tokens > done:
            yield "".join(tokens[done : served.output_tokens])


async def _stream(
    request: web.Request,
    body: Json,
    envelope: Json,
    served: Served,
    texts: AsyncIterator[str],
    reason: str,
) -> web.StreamResponse:
    options = body.get("stream_options") or {}
    with_usage = options.get("include_usage")
    running_usage = with_usage and options.get("continuous_usage_stats")
    response = web.StreamResponse(headers={"content-type": "text/event-stream; charset=utf-8"})

    async def send(delta: Json | None, finish_reason: str | None = None) -> None:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        event = envelope | {"object": "chat.completion.chunk", "choices": [choice] if delta else []}
        if running_usage or not delta:
            event["usage"] = served.usage()
        await response.write(b"data: %b\n\n" % orjson.dumps(event))

    with suppress(ConnectionError):
        await response.prepare(request)
        first = True
        async for text in texts:
            if first:  # vLLM sends the role only when the prefill is over
                await send({"role": "assistant", "content": ""})
                first = False
            await send({"content": text})
        await send({"content": ""}, reason)
        if with_usage:
            await send(None)
        await response.write_eof(b"data: [DONE]\n\n")
    return response


async def _models(request: web.Request) -> web.Response:
    card = {"id": MODEL, "object": "model", "owned_by": "vllm", "max_model_len": 131_072}
    return web.json_response({"object": "list", "data": [card]})


async def _served(request: web.Request) -> web.Response:
    return web.Response(body=orjson.dumps(_by_request_id), content_type="application/json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", required=True)
    parser.add_argument("--port", type=int, required=True)
    app = web.Application()
    app.router.add_post("/v1/chat/completions", _chat)
    app.router.add_get("/v1/models", _models)
    app.router.add_get("/served", _served)
    where = vars(parser.parse_args())
    web.run_app(app, **where, backlog=1024, handler_cancellation=True, loop=uvloop.new_event_loop())


if __name__ == "__main__":
    main()
