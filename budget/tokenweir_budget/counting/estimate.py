"""A token count that needs no vocabulary."""

import re

# Roughly what the byte-pair vocabularies of current chat models hold as one token.
_TOKEN = re.compile(
    r"""
      [A-Za-z]{1,10}
    | [0-9]{1,3}
    | [!-/:-@\[-`{-~]{1,3}      # ASCII punctuation
    | [\u0080-\u07ff]{1,4}      # accented Latin, Greek, Cyrillic, Hebrew, Arabic
    | [^\x00-\x7f]              # any other script, and emoji
    | \s{2,16}
    """,
    re.VERBOSE,
)
_SAMPLES = 16
_SAMPLE_LENGTH = 1024


def estimate_tokens(text: str) -> int:
    """Estimate how many tokens `text` holds. Long text is sampled, so the time is bounded."""
    if len(text) <= _SAMPLES * _SAMPLE_LENGTH:
        return len(_TOKEN.findall(text)) or int(bool(text))
    stride = len(text) // _SAMPLES
    starts = range(0, _SAMPLES * stride, stride)
    sampled = sum(estimate_tokens(text[start : start + _SAMPLE_LENGTH]) for start in starts)
    return sampled * len(text) // (_SAMPLES * _SAMPLE_LENGTH)
