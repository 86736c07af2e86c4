"""Anthropic's Messages API."""

from datetime import UTC, datetime
from typing import Any

from pydantic_core import from_json, to_json

from tokenweir.dialects.base import Dialect, Ending, Objects, Reading, Shape, Usage, count, listed
from tokenweir.dialects.content import Json, text_in
from tokenweir.dialects.generating import Generating, GeneratingShape, conversation
from tokenweir.errors import GatewayError
from tokenweir_budget.counting.prompt import Prompt

_ERROR_TYPES = {
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


class CountTokensShape(Shape):
    messages: Objects
    system: str | list[Any] | None = None


class MessagesShape(CountTokensShape, GeneratingShape):
    stop_sequences: list[Any] | None = None


class AnthropicDialect(Dialect):
    request_id_headers = ("x-request-id", "request-id")

    def prompts(self, body: Json) -> list[Prompt]:
        return [conversation(body, body["messages"], body.get("system"))]

    def error_body(self, error: GatewayError) -> bytes:
        general = "api_error" if error.status >= 500 else "invalid_request_error"
        kind = _ERROR_TYPES.get(error.status, general)
        details = {"type": kind, "message": error.message, "code": error.code}
        return to_json({"type": "error", "error": details})

    def error_frame(self, error: GatewayError) -> bytes:
        return b"event: error\ndata: %b\n\n" % self.error_body(error)

    def model_entry(self, name: str, listed: Json) -> Json:
        created = datetime.fromtimestamp(count(listed, "created"), UTC)
        return (
            {"type": "model", "display_name": name, "created_at": created} | listed | {"id": name}
        )

    def model_list(self, entries: list[Json]) -> Json:
        first, last = (entries[0]["id"], entries[-1]["id"]) if entries else (None, None)
        return {"data": entries, "has_more": False, "first_id": first, "last_id": last}


class Messages(Generating, AnthropicDialect):
    path = "/v1/messages"
    shape = MessagesShape
    stop_field = "stop_sequences"

    def read_answer(self, answer: Json) -> Reading:
        return Reading(text_in(listed(answer, "content")), _usage(answer), ending=_cut_off(answer))

    def read_event(self, name: bytes, data: bytes) -> Reading:
        event = from_json(data)
        match name:
            case b"content_block_delta":
                return Reading(text_in(event["delta"]))
            case b"content_block_start":
                return Reading(text_in(event["content_block"]))
            case b"message_start":
                usage = _usage(event["message"])
                usage.output = 0  # a placeholder at this point
                return Reading(usage=usage)
            case b"message_delta":
                return Reading(usage=_usage(event), ending=_cut_off(event["delta"]))
            case b"message_stop":
                return Reading(ending=Ending.WHOLE)
            case b"error":
                return Reading(ending=Ending.ERROR)
            case b"":
                raise ValueError("the SDK would skip an event without a name")
        return Reading()


class CountTokens(AnthropicDialect):
    path = "/v1/messages/count_tokens"
    shape = CountTokensShape
    metered = False

    def read_answer(self, answer: Json) -> Reading:
        return Reading(usage=Usage(int(answer["input_tokens"])))


def _cut_off(holder: Json) -> Ending | None:
    # vLLM gives no reason for an answer that its engine aborted.
    return None if holder.get("stop_reason") else Ending.QUIET_ERROR


def _usage(holder: Json) -> Usage:
    usage = holder.get("usage")
    cached = count(usage, "cache_read_input_tokens")
    fresh = count(usage, "input_tokens") + count(usage, "cache_creation_input_tokens")
    return Usage(fresh + cached, cached, count(usage, "output_tokens"))
