"""The text of prompts and answers, and the simulated model's way of counting it."""

import re
from itertools import cycle, islice
from random import Random

_TEXT = """The night shift reported that the second pump had been running hot since Tuesday.
Nobody could say whether the bearing or the sensor was at fault, so we ordered both.
Please summarise the attached correspondence, and list whatever the supplier hasn't answered.
Invoice 20417 came to $1,284.50, which is about 12% more than the original quotation.
After three weeks of rain, the river stood a metre above its usual level at the old mill.
Our customers mostly ask about delivery dates, refunds and how to reset a forgotten password.
If the migration fails halfway, restore yesterday's snapshot before you try anything else.
She argued that the committee had misunderstood the survey (and, to be fair, it had).
The train to Edinburgh leaves at 07:42; allow twenty minutes to change platforms in York.
Could you rewrite this paragraph so that a reader with no legal training can follow it?
A well-maintained weir needs little more than an annual inspection and a clear spillway.
We agreed to postpone the decision until the auditors have finished their work in March."""
_SENTENCES = _TEXT.splitlines()
# A word or a punctuation mark is one token, which no tokenizer of the gateway's agrees with.
_TOKEN = re.compile(r" ?(?:\w+|[^\w\s])")
_ANSWER = _TOKEN.findall(" " + " ".join(_SENTENCES))
_TURN_TOKENS = 5
_TEMPLATE_TOKENS = 30


def passage(random: Random, sentences: int) -> str:
    return " ".join(random.choices(_SENTENCES, k=sentences))


def answer_tokens(random: Random, count: int) -> list[str]:
    start = random.randrange(len(_ANSWER))
    return list(islice(cycle(_ANSWER), start, start + count))


def prompt_tokens(messages: list[dict[str, str]]) -> int:
    turns = (_TURN_TOKENS + len(_TOKEN.findall(message["content"])) for message in messages)
    return _TEMPLATE_TOKENS + sum(turns)
