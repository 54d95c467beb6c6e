"""The limits that hold for every route: a body's size and a caller's rate."""

import math
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable

from starlette.requests import HTTPConnection
from starlette.types import Message, Receive

from outlast.server.denials import Denied

WINDOW_S = 60


class RateLimit:
    """A token bucket for each caller. It holds a minute's requests and refills evenly."""

    def __init__(self, per_minute: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_minute = per_minute
        self._clock = clock
        self._buckets: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()  # oldest first

    def count(self, who: Hashable) -> None:
        now, full = self._clock(), self._per_minute
        while self._buckets and next(iter(self._buckets.values()))[1] < now - WINDOW_S:
            self._buckets.popitem(last=False)  # it has refilled, so it is as good as new
        tokens, counted_at = self._buckets.pop(who, (full, now))
        tokens = min(full, tokens + (now - counted_at) * full / WINDOW_S)
        self._buckets[who] = (tokens - 1 if tokens >= 1 else tokens, now)
        if tokens < 1:
            wait_s = math.ceil((1 - tokens) * WINDOW_S / full)
            raise Denied(
                429,
                "rate_limit_exceeded",
                f"This caller is over its limit of {full:,} requests a minute "
                f"(OUTLAST_MAX_REQUESTS_PER_MINUTE). Try again in {wait_s} s.",
                {"retry-after": str(wait_s)},
            )


def limit_body(connection: HTTPConnection, receive: Receive, max_bytes: int) -> Receive:
    """Refuses a declared size at once, and an undeclared one as soon as it is exceeded."""
    declared = connection.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > max_bytes:
        raise _too_large(max_bytes)
    received = 0

    async def counting() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > max_bytes:
            raise _too_large(max_bytes)
        return message

    return counting


def _too_large(max_bytes: int) -> Denied:
    message = f"The body is over the limit of {max_bytes:,} bytes (OUTLAST_MAX_BODY_BYTES)."
    return Denied(413, "request_too_large", f"{message} Send less at once.")
