"""Follows one streamed answer: meters it, and knows whether it ended whole. No I/O."""

from enum import Enum, auto

from tokenweir.dialects.base import MALFORMED, Dialect, Kind
from tokenweir.relay.sse import EventParser
from tokenweir.telemetry.meter import Meter


class Ending(Enum):
    WHOLE = auto()
    ERROR = auto()
    QUIET_ERROR = auto()
    NONSENSE = auto()


_ENDINGS = {Kind.LAST: Ending.WHOLE, Kind.ERROR: Ending.ERROR, Kind.QUIET_ERROR: Ending.QUIET_ERROR}


class AnswerStream:
    def __init__(self, dialect: Dialect, meter: Meter, *, hide_usage: bool) -> None:
        self._dialect = dialect
        self._meter = meter
        self._hide_usage = hide_usage
        self._parser = EventParser()
        self.last_event_at = 0.0
        self.ending: Ending | None = None

    def feed(self, received: bytes, now: float) -> bytes:
        """Return the whole events to pass on, so that a frame of our own can follow at any time."""
        frames = []
        try:
            for name, data, frame in self._parser.feed(received):
                if not data:
                    frames.append(frame)
                    continue
                reading = self._dialect.read_event(name, data)
                self._meter.add_chunk(reading, now)
                self.last_event_at = now
                if reading.kind is Kind.USAGE_ONLY and self._hide_usage:
                    continue
                frames.append(frame)
                if reading.kind is not Kind.PART and (ending := _ENDINGS.get(reading.kind)):
                    self.ending = ending
                    break
        except MALFORMED:
            self.ending = Ending.NONSENSE
        return b"".join(frames)
