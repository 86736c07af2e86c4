"""The words of prompts and answers, shared by the side that writes and the side that checks."""

from functools import cache
from itertools import cycle, islice

MODEL = "bench"

_SENTENCE = "a weir is a low dam that lets a river flow on while it sets the level of the water"


@cache
def tokens(count: int) -> tuple[str, ...]:
    return tuple(f" {word}" for word in islice(cycle(_SENTENCE.split()), count))


@cache
def prose(size: int) -> str:
    """`size` bytes of plain words."""
    return "".join(islice(cycle(f"{_SENTENCE}. "), size))
