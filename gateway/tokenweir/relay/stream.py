"""Follows one streamed answer: meters it, and knows whether it ended whole. No I/O."""

from tokenweir.dialects.base import MALFORMED, Dialect, Ending
from tokenweir.relay.sse import EVENT_END, EventSplitter, as_comment, parse_event
from tokenweir.telemetry.meter import Meter


class AnswerStream:
    def __init__(self, dialect: Dialect, meter: Meter, *, hide_usage: bool) -> None:
        self._dialect = dialect
        self._meter = meter
        self._hide_usage = hide_usage
        self._splitter = EventSplitter()
        self.last_event_at = 0.0
        self.ending: Ending | None = None

    def feed(self, received: bytes, now: float) -> bytes:
        """Return the whole events to pass on, so that a frame of our own can follow at any time."""
        frames = []
        try:
            for event in self._splitter.feed(received):
                name, data = parse_event(event)
                if not data:
                    frames.append(as_comment(event))
                    continue
                reading = self._dialect.read_event(name, data)
                self._meter.add(reading, now)
                self.last_event_at = now
                if not (reading.only_usage and self._hide_usage):
                    frames.append(event + EVENT_END)
                if reading.ending:
                    self.ending = reading.ending
                    break
        except MALFORMED:
            self.ending = Ending.NONSENSE
        return b"".join(frames)
