"""OpenAI's chat, completions and embeddings, and the rerank route that servers model on them."""

import re
from abc import abstractmethod
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json, to_json

from tokenweir.config.schema import UpstreamKind
from tokenweir.dialects.base import Dialect, Ending, Objects, Reading, Shape, Usage, count, listed
from tokenweir.dialects.content import Json, as_batch, batch_of, content_text, text_in
from tokenweir.dialects.generating import Generating, GeneratingShape, conversation, hides_input
from tokenweir.errors import GatewayError
from tokenweir_budget.counting.prompt import Prompt

_OUTPUT_FIELDS = frozenset(
    {"content", "refusal", "reasoning", "reasoning_content", "tool_calls", "function_call"}
)
# vLLM ends an answer so when its engine is paused or shut down.
_CUT_OFF = ("abort", "error")
_VECTOR = re.compile(rb'"embedding":\s*\[\s*[-\d][^\]]*\]')


class StreamOptions(BaseModel):
    model_config = ConfigDict(strict=True)

    include_usage: bool | None = None


class ChoicesShape(GeneratingShape):
    stream_options: StreamOptions | None = None
    stop: str | list[Any] | None = None


class ChatShape(ChoicesShape):
    messages: Objects


class CompletionsShape(ChoicesShape):
    # Optional because vLLM takes `prompt_embeds` in its place.
    prompt: str | list[Any] | None = None


class EmbeddingsShape(Shape):
    # Optional because vLLM takes `messages` in its place.
    input: str | list[Any] | None = None
    messages: Objects | None = None


class RerankShape(Shape):
    query: str | Json
    documents: list[Any] | Json


class OpenAIDialect(Dialect):
    def error_object(self, error: GatewayError) -> Json:
        general = "server_error" if error.status >= 500 else "invalid_request_error"
        kind = error.code if error.status == 429 else general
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


class ChoicesDialect(Generating, OpenAIDialect):
    """Answers are a list of choices, and a stream ends with `[DONE]`."""

    @abstractmethod
    def choice_text(self, choice: Json) -> str: ...

    def asking_for_usage(self, body: Json) -> Json:
        options = body.get("stream_options") or {}
        if options.get("include_usage"):
            return body
        return body | {"stream_options": options | {"include_usage": True}}

    def read_answer(self, answer: Json) -> Reading:
        return self._read_choices(listed(answer, "choices"), _usage(answer))

    def read_event(self, name: bytes, data: bytes) -> Reading:
        if data[:6] == b"[DONE]":
            return Reading(ending=Ending.WHOLE)
        chunk = from_json(data)
        if chunk.get("error"):
            return Reading(ending=Ending.ERROR)
        usage = _usage(chunk) if "usage" in chunk else None
        if choices := chunk.get("choices"):
            return self._read_choices(choices, usage)
        if name == b"error" or chunk.get("object") == "error":
            raise ValueError("the SDK would take this error for a chunk")
        return Reading(usage=usage, only_usage=usage is not None)

    def _read_choices(self, choices: list[Json], usage: Usage | None) -> Reading:
        reading = Reading("", usage)
        for choice in choices:
            reading.text += self.choice_text(choice)
            if choice.get("finish_reason") in _CUT_OFF:
                reading.ending = Ending.QUIET_ERROR
        return reading


class Chat(ChoicesDialect):
    path = "/v1/chat/completions"
    shape = ChatShape
    cap_fields = ("max_tokens", "max_completion_tokens")

    def prompts(self, body: Json) -> list[Prompt]:
        return [conversation(body, body["messages"])]

    def cap_fields_for(self, kind: UpstreamKind) -> tuple[str, ...]:
        if kind == "openai":  # its reasoning models refuse the older field
            return ("max_completion_tokens", "max_tokens")
        return self.cap_fields if kind == "vllm" else ("max_tokens",)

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
    least_cap = 0  # with `echo`, that scores a prompt
    cap_fields = ("max_tokens", "max_completion_tokens")

    def prompts(self, body: Json) -> list[Prompt]:
        texts = _with_shared_text(batch_of(body.get("prompt")), body.get("suffix"))
        return texts + [Prompt(unseen=True)] * len(as_batch(body.get("prompt_embeds")))

    def choices(self, body: Json) -> int:
        prompts = len(as_batch(body.get("prompt"))) + len(as_batch(body.get("prompt_embeds")))
        return super().choices(body) * max(prompts, 1)

    def choice_text(self, choice: Json) -> str:
        return text_in(choice.get("text", ""))


class Embeddings(OpenAIDialect):
    path = "/v1/embeddings"
    shape = EmbeddingsShape

    def prompts(self, body: Json) -> list[Prompt]:
        chat = [conversation(body, body["messages"])] if body.get("messages") else []
        return chat + batch_of(body.get("input")) + batch_of(body.get("content"))  # llama.cpp's

    def parse_answer(self, body: bytes) -> Any:
        # Parsing a large batch's numbers would hold up every stream for a second.
        return from_json(_VECTOR.sub(b'"embedding":[]', body))

    def read_answer(self, answer: Json) -> Reading:
        listed(answer, "data")
        return Reading(usage=_input_only(answer))


class Rerank(OpenAIDialect):
    path = "/v1/rerank"
    shape = RerankShape

    def prompts(self, body: Json) -> list[Prompt]:
        pairs = batch_of(body["documents"])
        for pair in pairs:
            pair.plain = False
            pair.unseen |= hides_input(body)
        return _with_shared_text(pairs, [body["query"], body.get("instruction") or ""])

    def read_answer(self, answer: Json) -> Reading:
        listed(answer, "results")
        return Reading(usage=_input_only(answer))


def _with_shared_text(prompts: list[Prompt], content: Any) -> list[Prompt]:
    shared = Prompt()
    text = content_text(shared, content) if content else ""
    for prompt in prompts if content else ():
        prompt.texts.append(text)
        prompt.images += shared.images
        prompt.unseen |= shared.unseen
    return prompts


def _input_only(answer: Json) -> Usage:
    usage = answer.get("usage")
    return Usage(count(usage, "prompt_tokens") or count(usage, "total_tokens"))
