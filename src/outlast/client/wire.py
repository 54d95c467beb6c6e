"""The parts of the Responses API that the client reads, checked as they arrive."""

from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from outlast.client.errors import ProtocolError

ENDINGS = frozenset({"completed", "incomplete", "cancelled", "failed"})

T = TypeVar("T")


class Part(Struct):
    type: str = ""
    text: str | None = None


class Child(Struct, frozen=True):
    """A conversation that a call started, to get an answer from another agent."""

    agent: str
    conversation_id: str
    response_id: str


class Parent(Struct, frozen=True):
    """The call that started a child."""

    conversation_id: str
    response_id: str
    call_id: str


class Need(Struct, frozen=True):
    """What a child, or one of its descendants, needs from a person."""

    type: str  # approval, retry or question
    response_id: str
    conversation_id: str
    signal: str | None = None
    prompt: str | None = None
    from_user: bool = False
    call_id: str | None = None  # a question's


class OpenWait(Struct, frozen=True):
    type: str  # signal, time, child or provider
    call_id: str | None = None
    name: str | None = None  # of the tool
    signal: str | None = None
    until: float | None = None  # epoch ms
    prompt: str | None = None  # makes it a question
    from_user: bool = False
    child: Child | None = None
    needs: tuple[Need, ...] = ()


class ItemNotes(Struct):
    superseded: bool = False
    progress: str | None = None
    wait: OpenWait | None = None
    child: Child | None = None


class Item(Struct):
    type: str = ""
    id: str | None = None
    status: str | None = None
    name: str | None = None
    content: list[Part] | str | None = None
    # These differ from one type of item to the next.
    arguments: Any = None
    output: Any = None
    error: Any = None
    outlast: ItemNotes | None = None

    @property
    def ended(self) -> bool:
        return self.status in ENDINGS

    @property
    def answer(self) -> str:
        if self.type != "message" or (self.outlast and self.outlast.superseded):
            return ""
        if isinstance(self.content, list):
            return "".join(part.text or "" for part in self.content if part.type == "output_text")
        return self.content or ""


class Error(Struct):
    code: str | int | None = None
    message: str | None = None
    attempt: int | None = None

    def __str__(self) -> str:
        return ": ".join(str(part) for part in (self.code, self.message) if part)


class Waiting(Struct):
    until: float  # epoch ms
    code: str | None = None


class UnknownCall(Struct):
    id: str
    name: str
    arguments: Any = None
    resolutions: tuple[str, ...] = ("continue", "rerun", "failed", "result")  # those that fit


class Abridged(Struct):
    answer_length: int


class Notes(Struct):
    """What an Outlast host adds to a Response."""

    resumable: bool = False
    attempt: int = 1
    active_ms: float = 0
    errors: list[Error] = []
    waiting: Waiting | None = None
    unknown_calls: list[UnknownCall] = []
    incomplete_reason: str | None = None
    waits: list[OpenWait] = []
    total_usage: dict[str, Any] | None = None
    parent: Parent | None = None
    progress: str | None = None  # a workflow's, while it runs
    output: Any = None
    abridged: Abridged | None = None  # in a stream only: earlier items and errors are left out


class Conversation(Struct):
    id: str


class IncompleteDetails(Struct):
    reason: str | None = None


class Response(Struct):
    """A turn as the server last described it. `raw` is the whole JSON object."""

    id: str
    status: str = "in_progress"
    model: str | None = None
    created_at: float | None = None
    background: bool | None = None
    conversation: Conversation | str | None = None
    output: list[Item] | None = None
    error: Error | None = None
    incomplete_details: IncompleteDetails | None = None
    outlast: Notes | None = None
    raw: dict[str, Any] = {}

    @property
    def ended(self) -> bool:
        return self.status in ENDINGS

    @property
    def resumable(self) -> bool:
        return self.status == "failed" and self.outlast is not None and self.outlast.resumable

    @property
    def cause(self) -> str | None:
        """The exact code of its failure. `error.code` is only the nearest that SDKs know."""
        error = self.outlast.errors[-1] if self.outlast and self.outlast.errors else self.error
        return str(error.code) if self.status == "failed" and error and error.code else None

    @property
    def waits(self) -> list[OpenWait]:
        return self.outlast.waits if self.outlast else []

    @property
    def parent(self) -> Parent | None:
        return self.outlast.parent if self.outlast else None

    @property
    def typed_output(self) -> Any:
        """A typed answer as JSON data, or None. `output` is the API's list of items."""
        return self.outlast.output if self.outlast else None

    @property
    def abridged(self) -> Abridged | None:
        return self.outlast.abridged if self.outlast else None

    @property
    def output_text(self) -> str:
        return "".join(item.answer for item in self.output or ())

    @property
    def conversation_id(self) -> str | None:
        conversation = self.conversation
        return conversation.id if isinstance(conversation, Conversation) else conversation

    @property
    def approval_requests(self) -> list[Item]:
        return [item for item in self.output or () if item.type == "mcp_approval_request"]


class Page(Struct):
    data: list[Response]
    has_more: bool = False


class _Raised(Struct):
    text: str


class _Exceptions(Struct):
    data: list[_Raised]


class Note(Struct):
    """News on an Outlast host's stream. Each type has only some of the fields."""

    type: str
    index: int = 0
    error: Error | None = None
    waiting: Waiting | None = None
    progress: str | None = None
    output_indexes: list[int] = []
    answer_length: int = 0


class Event(Struct):
    type: str
    sequence_number: int | None = None
    response: Response | None = None
    item: Item | None = None
    output_index: int | None = None
    delta: Any = None
    item_id: str | None = None
    name: str | None = None
    arguments: Any = None
    refusal: str | None = None
    message: str | None = None
    error: Error | str | None = None
    outlast: ItemNotes | None = None
    note: Note | None = None


# The type of an event made from a Response that came by itself, outside any stream.
SNAPSHOT = "snapshot"
# That of one made from a comment in a stream.
NOTE = "note"


def parse_response(value: Any) -> Response:
    response = _checked(value, Response, "Response")
    response.raw = value
    return response


def parse_page(value: Any) -> Page:
    page = _checked(value, Page, "list")
    for response, raw in zip(page.data, value["data"], strict=True):
        response.raw = raw
    return page


def parse_exceptions(value: Any) -> list[str]:
    return [each.text for each in _checked(value, _Exceptions, "list").data]


def parse_event(value: Any) -> Event:
    event = _checked(value, Event, "event")
    if event.response:
        event.response.raw = value["response"]
    if event.type == "response.output_text.delta" and not isinstance(event.delta, str):
        raise ProtocolError("The server sent a malformed event: its delta is not text.")
    return event


def check_id(response: Response, expected_id: str) -> Response:
    if response.id != expected_id:
        raise ProtocolError(f"The server was asked about {expected_id} but sent {response.id}.")
    return response


def _checked(value: Any, shape: type[T], what: str) -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise ProtocolError(f"The server sent a malformed {what}: {error}.") from None
