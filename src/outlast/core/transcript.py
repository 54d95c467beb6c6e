"""What each turn adds to the history, and how calls are paired with their results."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from outlast.core.events import Place, Summary
from outlast.core.messages import (
    Approval,
    Message,
    Prompt,
    ProviderWork,
    Reply,
    Text,
    Thought,
    ToolCall,
    ToolResult,
    Value,
    only_text,
    prompt,
)
from outlast.core.state import Call, Item, Step, Turn

Said = Text | Thought | ProviderWork | ToolCall


class Deletion(Value):
    at: int
    before: Message
    count: int = 1  # a reply may lose several items


class Memory(Value):
    """A framework's own account of a run, which began in the turn `since`."""

    since: str
    value: str


class Entry(Value, gc=False):
    """A message of the history. A deleted one keeps its place, since a trim may start there."""

    place: Place
    message: Message | None
    step: int | None = None  # which step of its turn it comes from; None for input
    refused: bool = False  # its turn was left at a refusal of its content, or of its length
    deletion: Deletion | None = None
    inconclusive: bool = False  # a reply that does not show that what came before it is accepted
    memory: Memory | None = None  # such an entry has no message
    once: bool = False  # the result of a call that may not be made twice
    unfinished: bool = False  # of a step, in a turn that did not get to an answer


class Sent(Value, gc=False):
    """A message as a model gets it."""

    entry: Entry
    message: Message
    index: int  # of its entry; a result has its call's


def transcript(turn: Turn, summary: Summary | None = None) -> list[Entry]:
    """Entries are only ever added at the end, so that their places stay.

    The steps that `summary` covers are passed over.
    """
    slot, unfinished = 0, turn.status != "completed" or bool(turn.open_calls)
    entries: list[Entry] = []
    refused = turn.refused or turn.too_long or turn.filtered
    input_deleted = {place: [each.at] for each in turn.deletions for place in each.inputs}
    item_deleted = {index: each.at for each in turn.deletions for index in each.items}
    call_deleted = {call_id: [each.at] for each in turn.deletions for call_id in each.calls}

    def add(
        message: Message | None,
        step: int | None,
        deleted_at: list[int],
        rest: Reply | None = None,
        once: bool = False,
    ) -> None:
        nonlocal slot
        deletion = None
        if message and deleted_at:
            deletion = Deletion(max(deleted_at), message, len(deleted_at))
        place, slot = Place(turn.id, slot), slot + 1
        doubt = step is not None and _is_inconclusive(turn.steps[step])
        cut_short = unfinished and step is not None
        kept = rest if deletion else message
        entries.append(Entry(place, kept, step, refused, deletion, doubt, None, once, cut_short))

    def add_results(calls: list[Call], step: int | None) -> None:
        for call in calls:
            add(call.result, step, call_deleted.get(call.id, []), once=_is_once(call))

    add_results(turn.inherited, None)
    for place, given in enumerate(turn.created.input):
        answers_parent = isinstance(given, ToolResult) and given.call_id in turn.calls
        if not (isinstance(given, Approval) or answers_parent):
            add(given, None, input_deleted.get(place, []), once=isinstance(given, ToolResult))
    first_step = 0
    if summary and summary.step is not None:
        first_step, slot = summary.step, summary.first.slot
    for number, step in enumerate(turn.steps[first_step:], first_step):
        items = [item for item in step.items if not item.superseded]
        deleted = [item_deleted[item.index] for item in items if item.forgotten]
        rest = _reply(step, (item for item in items if not item.forgotten)) if deleted else None
        add(_reply(step, items), number, deleted, rest)
        add_results(step.calls, number)
        if step.reminder:
            add(prompt(step.reminder), number, [])
    if turn.concluded and turn.concluded.memory:
        memory = Memory(turn.inbox, turn.concluded.memory)
        entries.append(Entry(Place(turn.id, slot), None, memory=memory))
    return entries


def _is_once(call: Call) -> bool:
    """With no run of its own, a call was denied, or ran at a client or in the turn before."""
    if call.run:
        return call.run.repeat != "idempotent"
    return call.result is not None and call.result.outcome not in ("error", "skipped")


def paired(entries: list[Entry]) -> Iterator[Sent]:
    """Puts each result right after its call, under an id of their own, and drops orphans."""
    asked: dict[str, tuple[int, int]] = {}
    answered: dict[tuple[int, int], tuple[Entry, ToolResult]] = {}
    for index, entry in enumerate(entries):
        message = entry.message
        if isinstance(message, Reply):
            for spot, part in enumerate(message.content):
                if isinstance(part, ToolCall):
                    asked[part.id] = (index, spot)
        elif isinstance(message, ToolResult) and message.call_id in asked:
            answered[asked.pop(message.call_id)] = entry, message

    used: set[str] = set()
    for index, entry in enumerate(entries):
        message = entry.message
        if isinstance(message, Prompt) or (isinstance(message, Reply) and only_text(message)):
            yield Sent(entry, message, index)
        elif isinstance(message, Reply):
            content: list[Said] = []
            outputs = []
            for spot, part in enumerate(message.content):
                if not isinstance(part, ToolCall):
                    content.append(part)
                elif (index, spot) in answered:
                    source, result = answered[index, spot]
                    call_id = f"call_again_{index}_{spot}" if part.id in used else part.id
                    used.add(call_id)
                    content.append(replace(part, id=call_id))
                    outputs.append(Sent(source, replace(result, call_id=call_id), index))
            # Reasoning that led to nothing is refused by providers too.
            if not all(isinstance(part, Thought) for part in content):
                yield Sent(entry, Reply(tuple(content)), index)
                yield from outputs


def _is_inconclusive(step: Step) -> bool:
    return step.reason == "content_filter" or step.plainer


def _reply(step: Step, items: Iterable[Item]) -> Reply:
    content: list[Said] = []
    text = ""
    for item in items:
        if item.kind != "text":
            content += [Text(text)] if text else []
            content.append(item.work or Thought(item.text, item.opaque))
            text = ""
            continue
        shown, start = item.text, 0
        for end, opaque in sorted(item.stretch_ends.items()):
            content.append(Text(text + shown[start:end], opaque))
            text, start = "", end
        text += shown[start:]
    content += [Text(text)] if text else []
    for call in step.calls:
        # Providers refuse a history whose arguments are not a JSON object.
        valid = call.id not in step.cut and call.request.arguments.lstrip().startswith("{")
        content.append(call.request if valid else replace(call.request, arguments="{}"))
    return Reply(tuple(content))
