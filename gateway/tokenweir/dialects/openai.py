"""OpenAI's chat, completions and embeddings, and the rerank route that servers model on them."""

from abc import abstractmethod
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, FailFast
from pydantic_core import from_json, to_json

from tokenweir.dialects.base import Dialect, Ending, Reading, Shape, Usage, count, listed
from tokenweir.dialects.content import Json, text_in
from tokenweir.errors import GatewayError

_OUTPUT_FIELDS = frozenset(
    {"content", "refusal", "reasoning", "reasoning_content", "tool_calls", "function_call"}
)


class StreamOptions(BaseModel):
    model_config = ConfigDict(strict=True)

    include_usage: bool | None = None


class ChoicesShape(Shape):
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    max_tokens: int | None = None
    n: int | None = None


class ChatShape(ChoicesShape):
    messages: Annotated[list[Json], FailFast()]
    max_completion_tokens: int | None = None


class CompletionsShape(ChoicesShape):
    # Optional because vLLM takes `prompt_embeds` in its place.
    prompt: str | list[Any] | None = None


class EmbeddingsShape(Shape):
    # Optional because vLLM takes `messages` in its place.
    input: str | list[Any] | None = None


class RerankShape(Shape):
    query: str | Json
    documents: list[Any] | Json


class OpenAIDialect(Dialect):
    def error_object(self, error: GatewayError) -> Json:
        kind = "server_error" if error.status >= 500 else "invalid_request_error"
        return {"message": error.message, "type": kind, "param": error.param, "code": error.code}

    def error_body(self, error: GatewayError) -> bytes:
        return to_json({"error": self.error_object(error)})

    def error_frame(self, error: GatewayError) -> bytes:
        return b"data: %b\n\n" % self.error_body(error)

    def model_entry(self, name: str, listed: Json) -> Json:
        return {"object": "model", "created": 0, "owned_by": "tokenweir"} | listed | {"id": name}

    def model_list(self, entries: list[Json]) -> Json:
        return {"object": "list", "data": entries}


def _usage(document: Json) -> Usage | None:
    if not (usage := document.get("usage")):
        return None
    cached = count(usage.get("prompt_tokens_details"), "cached_tokens")
    return Usage(count(usage, "prompt_tokens"), cached, count(usage, "completion_tokens"))


class ChoicesDialect(OpenAIDialect):
    """Answers are a list of choices, and a stream ends with `[DONE]`."""

    @abstractmethod
    def choice_text(self, choice: Json) -> str: ...

    def asking_for_usage(self, body: Json) -> Json:
        options = body.get("stream_options") or {}
        if options.get("include_usage"):
            return body
        return body | {"stream_options": options | {"include_usage": True}}

    def read_answer(self, answer: Json) -> Reading:
        return Reading(" ".join(map(self.choice_text, listed(answer, "choices"))), _usage(answer))

    def read_event(self, name: bytes, data: bytes) -> Reading:
        if data[:6] == b"[DONE]":
            return Reading(ending=Ending.WHOLE)
        chunk = from_json(data)
        if chunk.get("error"):
            return Reading(ending=Ending.ERROR)
        usage = _usage(chunk) if "usage" in chunk else None
        if choices := chunk.get("choices"):
            text = ""
            for choice in choices:
                text += self.choice_text(choice)
            return Reading(text, usage)
        if name == b"error" or chunk.get("object") == "error":
            raise ValueError("the SDK would take this error for a chunk")
        return Reading(usage=usage, only_usage=usage is not None)


class Chat(ChoicesDialect):
    path = "/v1/chat/completions"
    shape = ChatShape
    prompt_fields = ("messages", "tools", "documents")
    output_cap_fields = ("max_completion_tokens", "max_tokens")

    def choice_text(self, choice: Json) -> str:
        message = choice.get("delta") or choice.get("message") or {}
        text = ""
        for field, value in message.items():
            # Some servers send the reasoning twice, under both of its names.
            if value and field in _OUTPUT_FIELDS and value != text:
                text += value if type(value) is str else text_in(value)
        return text


class Completions(ChoicesDialect):
    path = "/v1/completions"
    shape = CompletionsShape
    prompt_fields = ("prompt", "suffix")
    output_cap_fields = ("max_tokens",)

    def choice_text(self, choice: Json) -> str:
        return text_in(choice.get("text", ""))


class Embeddings(OpenAIDialect):
    path = "/v1/embeddings"
    shape = EmbeddingsShape
    prompt_fields = ("input", "messages")

    def read_answer(self, answer: Json) -> Reading:
        listed(answer, "data")
        return Reading(usage=_input_only(answer))


class Rerank(OpenAIDialect):
    path = "/v1/rerank"
    shape = RerankShape
    prompt_fields = ("query", "documents")

    def read_answer(self, answer: Json) -> Reading:
        listed(answer, "results")
        return Reading(usage=_input_only(answer))


def _input_only(answer: Json) -> Usage:
    usage = answer.get("usage")
    return Usage(count(usage, "prompt_tokens") or count(usage, "total_tokens"))
