"""Provider responses as data, and the little that the proxies need to know of each API's events."""

import json
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

_LAST_EVENTS = {"message_stop", "response.completed", "response.incomplete", "response.failed"}


class Event(Struct, omit_defaults=True, kw_only=True):
    """A server-sent event. `data` is its parsed JSON, or else its text."""

    name: str | None = None
    data: Any

    def encode(self) -> bytes:
        lines = [f"event: {self.name}"] if self.name else []
        lines += [f"data: {line}" for line in unparse(self.data).split("\n")]
        return "\n".join([*lines, "\n"]).encode()

    @property
    def fields(self) -> dict[str, Any]:
        return self.data if isinstance(self.data, dict) else {}

    @property
    def type(self) -> str:
        return str(self.fields.get("type", ""))

    @property
    def choice(self) -> dict[str, Any]:
        return (self.fields.get("choices") or [{}])[0] or {}

    @property
    def is_last(self) -> bool:
        return self.data == "[DONE]" or self.type in _LAST_EVENTS

    @property
    def signals_finish(self) -> bool:
        return (
            self.is_last or self.type == "message_delta" or bool(self.choice.get("finish_reason"))
        )

    @property
    def carries_output(self) -> bool:
        delta = self.choice.get("delta") or {}
        return self.type.endswith("delta") or any(delta[key] for key in delta if key != "role")


class Capture(Struct, omit_defaults=True):
    """A whole response: a stream's `events`, or any other kind's `body`."""

    status: int
    headers: dict[str, str]
    events: list[Event] = []
    body: Any = None


def parse(text: str) -> Any:
    try:
        value = json.loads(text)
    except ValueError:
        return text
    return value if isinstance(value, dict | list) else text


def unparse(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def split_events(stream: str) -> list[Event]:
    events = []
    name, data = None, []
    for line in re.split(r"\r\n|\r|\n", stream + "\n\n"):
        field, _, value = line.partition(":")
        if field == "event":
            name = value.strip()
        elif field == "data":
            data.append(value.removeprefix(" "))
        elif not line:
            if data:
                events.append(Event(name=name, data=parse("\n".join(data))))
            name, data = None, []
    return events


def midpoint(events: list[Event]) -> int:
    """How many events carry the first half of the output, with no sign of a finish among them."""
    finish = next((i for i, event in enumerate(events) if event.signals_finish), len(events))
    output = [i for i in range(finish) if events[i].carries_output]
    return output[(len(output) - 1) // 2] + 1 if output else finish


def cut_arguments(events: list[Event]) -> bool:
    """Remove the second half of the last tool call's arguments. False if there are none."""
    pieces = [piece for event in events for piece in _argument_pieces(event)]
    repeats = [repeat for event in events for repeat in _argument_repeats(event)]
    calls = [call for call, holder, key in pieces + repeats if holder.get(key)]
    if not calls:
        return False
    own = [(holder, key) for call, holder, key in pieces if call == calls[-1] and holder.get(key)]
    room = sum(len(holder[key]) for holder, key in own) // 2
    for holder, key in own:
        holder[key] = holder[key][:room]
        room -= len(holder[key])
    for call, holder, key in repeats:
        if call == calls[-1] and holder.get(key):
            holder[key] = holder[key][: len(holder[key]) // 2]
    return True


_Place = tuple[object, dict[str, Any], str]  # which call, and the object and key that hold its text


def _argument_pieces(event: Event) -> Iterator[_Place]:
    fields = event.fields
    if event.type == "response.function_call_arguments.delta":
        yield fields.get("output_index"), fields, "delta"
    elif event.type == "content_block_delta":
        yield fields.get("index"), fields["delta"], "partial_json"
    for call in (event.choice.get("delta") or {}).get("tool_calls") or []:
        yield call.get("index"), call.get("function") or {}, "arguments"


def _argument_repeats(event: Event) -> Iterator[_Place]:
    """The Responses API states the arguments again, whole, in up to three later events."""
    fields = event.fields
    if event.type == "response.function_call_arguments.done":
        yield fields.get("output_index"), fields, "arguments"
    items = list(enumerate(fields.get("response", {}).get("output") or []))
    if event.type == "response.output_item.done":
        items = [(fields["output_index"], fields["item"])]
    for index, item in items:
        if item.get("type") == "function_call":
            yield index, item, "arguments"
