"""Server-sent events: bytes in, events out, however the bytes were cut."""

import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

KEEP_ALIVE = b": keep-alive\n\n"
MAX_EVENT_BYTES = 64 * 1024 * 1024

# The standard ignores lines that it doesn't know, but one that is no field at all, or that
# reports an error, stands where a part of the answer should be.
_HARMLESS_LINE = re.compile(rb"$|:|id$|retry$|(?!error:)[\w-]+:")


class Event(NamedTuple):
    """`frame` is the event as it came, with LF line ends. `data` is empty for a comment."""

    name: bytes
    data: bytes
    frame: bytes


class EventParser:
    def __init__(self, max_event_bytes: int = MAX_EVENT_BYTES) -> None:
        self._max_event_bytes = max_event_bytes
        self._unfinished = bytearray()
        self._after_cr = False
        self._at_start = True

    def feed(self, received: bytes) -> Iterator[Event]:
        """Yield the events that `received` completes. Raises ValueError on what is not SSE."""
        if self._after_cr or b"\r" in received:
            received = self._with_lf_line_ends(received)
        buffer = self._unfinished
        searched = max(len(buffer) - 1, 0)
        buffer += received
        while (end := buffer.find(b"\n\n", searched)) >= 0:
            frame = bytes(buffer[: end + 2])
            del buffer[: end + 2]
            searched = 0
            if self._at_start:
                self._at_start = False
                frame = frame.removeprefix(codecs.BOM_UTF8)
            yield _parse(frame)
        if len(buffer) > self._max_event_bytes:
            raise ValueError("the event is too large")

    def _with_lf_line_ends(self, received: bytes) -> bytes:
        if not received:
            return received
        rest = received.removeprefix(b"\n") if self._after_cr else received
        self._after_cr = received.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _parse(frame: bytes) -> Event:
    name = b""
    data = []
    for line in frame[:-2].split(b"\n"):
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.removeprefix(b" ")
        elif not _HARMLESS_LINE.match(line):
            raise ValueError("a line is not an SSE field")
    if (joined := b"\n".join(data)).strip():
        return Event(name, joined, frame)
    # SDKs fail on an event that has fields but no data.
    only_comments = all(line.startswith(b":") for line in frame.splitlines() if line)
    return Event(b"", b"", frame if only_comments else KEEP_ALIVE)
