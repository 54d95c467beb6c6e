"""What every model adapter streams. An adapter reports what arrived; the core judges it."""

from operator import add, sub
from typing import Literal

from msgspec.structs import astuple

from outlast.core.messages import Opaque, ProviderWork, Text, Value


class Reasoning(Value):
    text: str


class ReasoningEnd(Value):
    """Closes a block of reasoning, which may have had no text. Needed only to carry `opaque`."""

    opaque: Opaque | None = None


class CallFragment(Value):
    """A piece of a tool call. Pieces with the same `index` belong to one call."""

    index: int
    name: str = ""  # the whole name, in any of the pieces
    arguments: str = ""
    opaque: Opaque | None = None


class Citation(Value):
    """A source for the text. `start` and `end` count characters in the annotated stretch."""

    url: str | None = None
    title: str | None = None
    start: int | None = None
    end: int | None = None


class Annotation(Value):
    """Belongs to the stretch of text that was streamed last.

    A stretch ends at reasoning, at a tool, and at any annotation but one with only a citation.
    """

    citation: Citation | None = None
    opaque: Opaque | None = None  # goes back to the provider with that text


class Heartbeat(Value):
    """The model is at work on something that cannot be shown yet, so it has not stalled."""


class Usage(Value):
    """Totals for one model call; a later part replaces an earlier one."""

    input_tokens: int = 0  # cached ones included
    output_tokens: int = 0  # reasoning included
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    provider_ms: int = 0  # the provider's own timing, where it gives any

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(add, astuple(self), astuple(other)))

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(*map(sub, astuple(self), astuple(other)))


FinishReason = Literal["stop", "tool_calls", "length", "content_filter", "pause"]


class Finish(Value):
    """The provider ended its answer properly. Always the last part; without it, it was cut off."""

    reason: FinishReason = "stop"


# ProviderWork comes twice under one id: when it starts, and again with its output.
Part = (
    Text
    | Annotation
    | Reasoning
    | ReasoningEnd
    | CallFragment
    | ProviderWork
    | Heartbeat
    | Usage
    | Finish
)

CONTEXT_OVERFLOW = "context_overflow"
CONTENT_REFUSALS = ("provider_refused", "unsupported_by_model")


class ModelError(Exception):
    """A model call failed. Clients see the message, so it must hold no secret.

    `transient` says that asking again may help. The code `context_overflow` makes the host trim
    the history first, and `provider_refused` makes it try a plainer one.
    """

    def __init__(
        self,
        code: str,
        message: str,
        *,
        transient: bool = False,
        retry_after_s: float | None = None,
    ) -> None:
        super().__init__(message)
        # A user's model may pass a status or an exception, and the log holds only these types.
        self.code = str(code)
        self.message = str(message)
        self.transient = bool(transient)
        self.retry_after_s = retry_after_s
