"""OpenAI's Responses API."""

from typing import Annotated, Any

from pydantic import Field
from pydantic_core import from_json, to_json

from tokenweir.dialects.base import Ending, Reading, Usage, count, listed
from tokenweir.dialects.content import Json, text_in
from tokenweir.dialects.generating import Cap, Generating, GeneratingShape, conversation
from tokenweir.dialects.openai import OpenAIDialect
from tokenweir.errors import GatewayError
from tokenweir_budget.counting.prompt import Prompt

_LONGEST_ID = 1024
_ENDINGS = {
    "response.completed": Ending.WHOLE,
    "response.incomplete": Ending.WHOLE,
    "response.failed": Ending.QUIET_ERROR,
    "error": Ending.QUIET_ERROR,
}


class ResponsesShape(GeneratingShape):
    input: str | list[Any] | None = None
    max_output_tokens: Cap = None
    previous_response_id: Annotated[str, Field(max_length=_LONGEST_ID)] | None = None


class Responses(Generating, OpenAIDialect):
    path = "/v1/responses"
    shape = ResponsesShape
    cap_fields = ("max_output_tokens", "max_tokens", "max_completion_tokens")
    stop_field = None
    # vLLM stores the answer under `request_id`, which could be another tenant's.
    restricted_fields = (*OpenAIDialect.restricted_fields, "request_id")

    def prompts(self, body: Json) -> list[Prompt]:
        given = body.get("input") or []
        messages = [given] if isinstance(given, str) else given
        prompt = conversation(body, messages, body.get("instructions"))
        prompt.unseen |= bool(body.get("prompt"))  # a template that the server keeps
        return [prompt]

    def continues(self, body: Json) -> str | None:
        return body.get("previous_response_id")

    def stores_answer(self, body: Json) -> bool:
        return body.get("store") is not False

    def read_answer(self, answer: Json) -> Reading:
        reading = _read_response(answer, None)
        reading.text = text_in(listed(answer, "output"))
        return reading

    def read_event(self, name: bytes, data: bytes) -> Reading:
        event = from_json(data)
        if event.get("error"):
            return Reading(ending=Ending.ERROR)
        event_type = event.get("type", "")
        if event_type.endswith(".delta"):
            return Reading(text_in(event.get("delta")))
        if event_type == "response.output_item.added":  # a tool call's name comes only here
            return Reading(text_in(event["item"].get("name")))
        return _read_response(event.get("response") or {}, _ENDINGS.get(event_type))

    def error_frame(self, error: GatewayError) -> bytes:
        # The API's own error event is flat, but the SDK raises only on a nested `error`.
        nested = self.error_object(error)
        return b"event: error\ndata: %b\n\n" % to_json(nested | {"type": "error", "error": nested})


def _read_response(response: Json, ending: Ending | None) -> Reading:
    if response.get("status") in ("failed", "cancelled"):
        ending = Ending.QUIET_ERROR
    stored_as = str(response["id"])[:_LONGEST_ID] if "id" in response else None
    return Reading(usage=_usage(response), ending=ending, stored_as=stored_as)


def _usage(response: Json) -> Usage:
    usage = response.get("usage") or {}
    cached = count(usage.get("input_tokens_details"), "cached_tokens")
    return Usage(count(usage, "input_tokens"), cached, count(usage, "output_tokens"))
