"""Cuts a byte stream of server-sent events into the data of each event."""

import re
from codecs import BOM_UTF8

from outlast.core.parts import ModelError

# Generous, since the last event of a Responses stream repeats the whole answer, images included.
MAX_EVENT_BYTES = 32 * 1024 * 1024
# What nearly every read holds while a model is speaking.
_ONE_EVENT = re.compile(rb"(?:event: (?!error)[a-z_.]+\n)?data: ([^\r\n]++)\n\n")


class ErrorData(bytes):
    """The data of an event that its framing marks as an error, whatever shape the data has."""


class EventParser:
    """Works on bytes, so split characters and Unicode line separators need no care."""

    def __init__(self, max_event_bytes: int = MAX_EVENT_BYTES) -> None:
        self._max_event_bytes = max_event_bytes
        self._unended = bytearray()
        self._data: list[bytes] = []
        self._data_bytes = 0
        self._is_error = False
        self._after_cr = False
        self._is_between_events = True

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that `chunk` completes."""
        may_be_whole = self._is_between_events and len(chunk) <= self._max_event_bytes
        if may_be_whole and (whole := _ONE_EVENT.fullmatch(chunk)):
            return [whole[1]]
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        rest = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines and self._unended:
            lines[0] = bytes(self._unended) + lines[0]
            self._unended.clear()
        self._unended += rest

        events: list[bytes] = []
        data = self._data
        for line in lines:
            if not line:
                if (event := b"\n".join(data)) or self._is_error:
                    events.append(ErrorData(event) if self._is_error else event)
                data.clear()
                self._data_bytes, self._is_error = 0, False
                continue
            field, colon, value = line.removeprefix(BOM_UTF8).partition(b":")
            if colon and field in (b"data", b"error"):  # older llama.cpp has a field for errors
                data.append(value.removeprefix(b" "))
                self._data_bytes += len(line)
                self._is_error |= field == b"error"
            elif field == b"event":
                self._is_error = value.strip() == b"error"
        if self._data_bytes + len(self._unended) > self._max_event_bytes:
            raise ModelError(
                "invalid_response",
                f"The provider sent an event above the limit of {self._max_event_bytes} bytes.",
            )
        self._is_between_events = not (data or self._unended or self._is_error or self._after_cr)
        return events

    def flush(self) -> list[bytes]:
        """The event that the stream left unterminated, if any. It may be cut short."""
        return self.feed(b"\n\n\n")
