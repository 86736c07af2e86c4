"""OpenAI's Responses API."""

from typing import Any

from pydantic_core import from_json, to_json

from tokenweir.dialects.base import Ending, Reading, Shape, Usage, count, listed
from tokenweir.dialects.content import Json, text_in
from tokenweir.dialects.openai import OpenAIDialect
from tokenweir.errors import GatewayError

_ENDINGS = {
    "response.completed": Ending.WHOLE,
    "response.incomplete": Ending.WHOLE,
    "response.failed": Ending.QUIET_ERROR,
    "error": Ending.QUIET_ERROR,
}


class ResponsesShape(Shape):
    input: str | list[Any] | None = None
    stream: bool | None = None
    max_output_tokens: int | None = None


class Responses(OpenAIDialect):
    path = "/v1/responses"
    shape = ResponsesShape
    prompt_fields = ("instructions", "input", "tools")
    output_cap_fields = ("max_output_tokens",)

    def read_answer(self, answer: Json) -> Reading:
        return Reading(text_in(listed(answer, "output")), _usage(answer))

    def read_event(self, name: bytes, data: bytes) -> Reading:
        event = from_json(data)
        if event.get("error"):
            return Reading(ending=Ending.ERROR)
        event_type = event.get("type", "")
        if event_type.endswith(".delta"):
            return Reading(text_in(event.get("delta")))
        if event_type == "response.output_item.added":  # a tool call's name comes only here
            return Reading(text_in(event["item"].get("name")))
        if ending := _ENDINGS.get(event_type):
            return Reading(usage=_usage(event.get("response") or {}), ending=ending)
        return Reading()

    def error_frame(self, error: GatewayError) -> bytes:
        # The API's own error event is flat, but the SDK raises only on a nested `error`.
        nested = self.error_object(error)
        return b"event: error\ndata: %b\n\n" % to_json(nested | {"type": "error", "error": nested})


def _usage(response: Json) -> Usage:
    usage = response.get("usage") or {}
    cached = count(usage.get("input_tokens_details"), "cached_tokens")
    return Usage(count(usage, "input_tokens"), cached, count(usage, "output_tokens"))
