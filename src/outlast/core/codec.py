"""Events as stored bytes: one JSON object each."""

import json

import msgspec

from outlast.core.events import FORMAT, Created, Event
from outlast.core.refusals import Refusal

NEWER_FORMAT = "newer_format"

_encoder = msgspec.json.Encoder()
encode = _encoder.encode  # for events that are known to hold only whole characters
_decoder: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)


def mend(text: str) -> str:
    """Join surrogate pairs, and replace lone halves, which UTF-8 cannot hold."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def seal(event: Event) -> tuple[Event, bytes]:
    """The event as every later reader will get it, and its bytes."""
    try:
        data = _encoder.encode(event)
    except UnicodeEncodeError:
        data = mend(json.dumps(msgspec.to_builtins(event), ensure_ascii=False)).encode()
    return _decoder.decode(data), data


def decode(data: bytes) -> Event:
    """Raises Refusal for an event that a newer release wrote."""
    try:
        event = _decoder.decode(data)
    except msgspec.ValidationError:
        raise _newer_format() from None
    if isinstance(event, Created) and event.format > FORMAT:
        raise _newer_format()
    return event


def failure_marks(code: str) -> tuple[tuple[bytes, bytes], ...]:
    """How a stored ending begins, and what it holds if it failed with this code.

    There is a pair for each way in which `seal` writes. No text can pass for a mark, since the
    quotes in it are escaped.
    """
    quoted = _encoder.encode(mend(code))
    return (
        (b'{"type":"ended",', b'"failure":{"code":%b,' % quoted),
        (b'{"type": "ended"', b'"failure": {"code": %b,' % quoted),
    )


def _newer_format() -> Refusal:
    message = (
        f"A newer release of Outlast stored this turn, and this one reads up to format {FORMAT}. "
        "Ask an upgraded replica, or upgrade this one."
    )
    return Refusal("unavailable", NEWER_FORMAT, message)
