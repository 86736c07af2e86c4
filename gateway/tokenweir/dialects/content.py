"""Finds what a model reads or writes inside nested JSON."""

from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

# The real cost of an image, a sound or a file depends on the model, never on its base64 length.
_MEDIA_TOKENS = 1000
_MEDIA_TYPES = frozenset(
    {"image", "image_url", "input_image", "image_embeds", "video_url"}
    | {"audio_url", "input_audio", "file", "input_file", "base64"}
)
# A chat template wraps each turn in a few tokens.
_TURN_TOKENS = 4
_BOOKKEEPING = frozenset(
    {"type", "role", "index", "id", "call_id", "tool_call_id", "tool_use_id", "status"}
    | {"signature", "encrypted_content", "cache_control", "logprobs", "annotations"}
)


def leaves(value: Any) -> Iterator[str | int]:
    """Yield each piece of text, and a number of tokens for each piece that is not text."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, int):  # a token id
        yield 1
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item)
    elif isinstance(value, dict):
        if isinstance(kind := value.get("type"), str) and kind in _MEDIA_TYPES:
            yield _MEDIA_TOKENS
            return
        if "role" in value:
            yield _TURN_TOKENS
        for key, item in value.items():
            if key not in _BOOKKEEPING:
                yield from leaves(item)


def text_in(value: Any) -> str:
    if isinstance(value, str):
        return value
    return " ".join(leaf for leaf in leaves(value) if leaf and isinstance(leaf, str))
