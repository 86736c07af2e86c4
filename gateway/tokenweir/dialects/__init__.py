"""The API dialects. Only these modules know the field names of requests and answers."""

from collections.abc import Mapping

from tokenweir.dialects.anthropic import CountTokens, Messages
from tokenweir.dialects.base import Dialect
from tokenweir.dialects.openai import Chat, Completions, Embeddings, Rerank
from tokenweir.dialects.responses import Responses

CHAT = Chat()
MESSAGES = Messages()

# The only POST paths that reach an upstream.
DIALECTS = (CHAT, Completions(), Embeddings(), Responses(), MESSAGES, CountTokens(), Rerank())


def dialect_of_caller(path: str, headers: Mapping[str, str]) -> Dialect:
    """For routes that both families of SDK use."""
    is_anthropic = "anthropic-version" in headers or path.startswith(MESSAGES.path)
    return MESSAGES if is_anthropic else CHAT
