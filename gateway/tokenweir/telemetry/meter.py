"""Counts and times one answer. No I/O, and no clock of its own."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tokenweir.dialects.base import Reading, Usage
from tokenweir_budget import estimate_tokens


def _ignore(seconds: float) -> None:
    pass


@dataclass(slots=True)
class Meter:
    arrived_at: float
    observe_ttft: Callable[[float], None] = _ignore
    observe_gap: Callable[[float], None] = _ignore
    # False if the upstream was never asked, or refused: then nothing was spent.
    upstream_worked: bool = False
    # Once a slow reader has held the stream up, its gaps no longer describe the upstream.
    paced_by_client: bool = False
    reported: Usage = field(default_factory=Usage)
    # The text that came after the upstream's last count.
    estimated_output: int = 0
    first_token_at: float = 0
    last_token_at: float = 0

    def add(self, reading: Reading) -> None:
        usage = reading.usage
        if usage and usage.input:
            self.reported.input = usage.input
            self.reported.cached_input = min(usage.cached_input, usage.input)
        if usage and usage.output:
            self.reported.output = usage.output  # cumulative in every dialect
            self.estimated_output = 0
        elif reading.text:
            self.estimated_output += estimate_tokens(reading.text)

    def add_chunk(self, reading: Reading, now: float) -> None:
        self.add(reading)
        if not reading.text:
            return
        if not self.first_token_at:
            self.first_token_at = now
            self.observe_ttft(now - self.arrived_at)
        elif not self.paced_by_client:
            self.observe_gap(now - self.last_token_at)
        self.last_token_at = now

    @property
    def output(self) -> int:
        return self.reported.output + self.estimated_output

    @property
    def ttft(self) -> float | None:
        return self.first_token_at - self.arrived_at if self.first_token_at else None

    @property
    def time_per_output_token(self) -> float | None:
        span = self.last_token_at - self.first_token_at
        if span and self.output > 1 and not self.paced_by_client:
            return span / (self.output - 1)
        return None
