"""The HTTP status that a model call got, for the log. No part or stored event carries it."""

from contextvars import ContextVar

_SEEN: ContextVar[list[int] | None] = ContextVar("outlast_http_statuses", default=None)


def watch() -> list[int]:
    """A list that gets each status from here on, in this task and in those that it starts."""
    seen: list[int] = []
    _SEEN.set(seen)
    return seen


def note(status: int) -> None:
    if (seen := _SEEN.get()) is not None:
        seen.append(status)
