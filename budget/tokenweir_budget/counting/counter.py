"""Counts prompts. It blocks, so call it from a thread; it never raises."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tokenweir_budget.counting.prompt import Prompt
from tokenweir_budget.counting.vocabularies import Vocabulary

# Tokenizers are slow on, or panic at, one very long word.
_SLICE = 8192
# Beyond this much text in one request, a byte counts as a token: sound, and the time is bounded.
_MOST_CHARACTERS = 4_000_000
_TURN_TOKENS = 3
_TEMPLATE_ALLOWANCE = 512


class Margin(NamedTuple):
    fixed: int
    one_in: int

    def added_to(self, tokens: int) -> int:
        return tokens + self.fixed + tokens // self.one_in


# Start and end tokens, and a server whose copy of the tokenizer splits a little differently.
CLOSE = Margin(8, 32)
# Another vocabulary, a default system prompt, or a server's own layout of tool calls.
_NEEDED, _AMPLE = Margin(40, 8), Margin(64, 4)


class Count(NamedTuple):
    """Of text and token ids only: media and unseen parts are the caller's to add."""

    likely: int
    # With the margin that a budget must have room for, and with the one it gets if it can.
    least: int
    most: int


def template_allowance(vocabulary: Vocabulary) -> int:
    """A prompt's bytes plus this bound its tokens."""
    empty = Prompt([("user", "")], [{"type": "function", "function": {"name": "f"}}])
    return _TEMPLATE_ALLOWANCE + count_prompts(vocabulary, [empty])[0].likely


def count_prompts(vocabulary: Vocabulary, prompts: Sequence[Prompt]) -> list[Count]:
    counts = []
    characters_left = _MOST_CHARACTERS
    for prompt in prompts:
        rendered = _rendered(vocabulary, prompt)
        if rendered is None:
            texts = [f"{role}\n{text}" for role, text in prompt.turns]
            texts += [json.dumps(tool, ensure_ascii=False) for tool in prompt.tools]
            tokens = _TURN_TOKENS * (len(texts) + 1) if texts else 0
        else:
            texts, tokens = [rendered], 0
        for piece in _slices([*texts, *prompt.texts]):
            characters_left -= len(piece) + 16  # even an empty call takes time
            tokens += _count(vocabulary, piece) if characters_left > 0 else _bytes(piece)
        exact = vocabulary.own and prompt.plain and (rendered is not None or not prompt.turns)
        margins = (CLOSE, CLOSE) if exact else (_NEEDED, _AMPLE)
        if not prompt.wrapped:
            margins = (margins[0]._replace(fixed=2), margins[1]._replace(fixed=2))
        figures = (tokens, *(margin.added_to(tokens) for margin in margins))
        counts.append(Count(*(figure + prompt.token_ids for figure in figures)))
    return counts


def _rendered(vocabulary: Vocabulary, prompt: Prompt) -> str | None:
    if not (vocabulary.chat_template and prompt.turns):
        return None
    messages = [{"role": role, "content": text} for role, text in prompt.turns]
    try:
        rendered = vocabulary.chat_template(messages, prompt.tools)
    except Exception:  # a template raises whatever it likes at a conversation that it doesn't
        return None
    # The server may know a role that the template, as we call it, drops.
    whole = prompt.plain or len(rendered) >= sum(len(text) for _, text in prompt.turns)
    return rendered if whole else None


def _slices(texts: list[str]) -> Iterator[str]:
    for text in texts:
        start = 0
        while start < len(text):
            end = start + _SLICE
            if end < len(text):  # before a space, where no token is cut
                end = max(text.rfind(" ", start + _SLICE // 2, end), 0) or end
            yield text[start:end]
            start = end


def _count(vocabulary: Vocabulary, text: str) -> int:
    try:
        return vocabulary.count(text)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException:  # a panic in Rust is no Exception
        return _bytes(text)


def _bytes(text: str) -> int:
    return len(text.encode(errors="replace"))
