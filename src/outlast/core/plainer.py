"""Plainer histories, for a provider that refuses the real one and may not say what is wrong.

They are tried from the smallest loss to the largest, so the first that works loses the least.
None touches the new message, or the text of the results of the running turn's own calls.
"""

from collections.abc import Callable, Iterable

from outlast.core import omissions
from outlast.core.events import Omissions, Place
from outlast.core.history import Past, Window, is_standing
from outlast.core.messages import Prompt, Reply
from outlast.core.state import Turn
from outlast.core.transcript import Entry, Sent


def after_refusal(past: Past, turn: Turn) -> Omissions | None:
    """What to leave out after the refusals so far, or None if nothing plainer is left."""
    refusals = turn.attempt.refusals
    choices = _choices(past, turn) if refusals else []
    return choices[refusals - 1] if 0 < refusals <= len(choices) else None


def after_overflow(past: Past, turn: Turn) -> Omissions | None:
    """Ahead of any trim, leaves out what has made an earlier turn too long all by itself."""
    tried = turn.steps or turn.trimmed or turn.attempt.trying is not None
    if tried or not past.too_long or turn.format < 2:
        return None
    window = Window(past, turn)
    given = (sent for sent in window.messages if not isinstance(sent.message, Reply))
    contents = _among(given, _never_accepted(past, _is_reply))
    return Omissions(contents=contents) if contents else None


def suspects_filter(past: Past, turn: Turn) -> bool:
    """Whether an answer that the content filter stops now counts as a refusal of the history.

    Claude goes on stopping every answer for as long as it is sent what set its filter off.
    """
    if not past.filtered or turn.steps or turn.format < 2:
        return False
    trying = on_trial(past, turn)
    if trying and trying.contents:
        return False
    return any(each.contents for each in _choices(past, turn)[turn.attempt.refusals :])


def on_trial(past: Past, turn: Turn) -> Omissions | None:
    """What the next model call leaves out for the first time."""
    if turn.attempt.fault:
        return None  # this model was given up on, and the next one gets the real history
    # Format 1 cannot record what worked, so each of its steps finds that out again.
    return turn.attempt.trying if turn.format >= 2 else after_refusal(past, turn)


def _choices(past: Past, turn: Turn) -> list[Omissions]:
    window = Window(past, turn)
    ancestors = sum(entry.place.turn_id != turn.id for entry in window.entries)
    unanswered, new = _unanswered_input(window.entries, ancestors)
    earlier = {entry.place for entry in window.entries[:new]}
    resent = {e.place for e in window.entries[unanswered:new] if not is_standing(e.message)}
    gone = {place for each in (*past.omitted, *turn.omitted) for place in each.contents}
    messages = [
        s for s in window.messages if s.entry.place in earlier and s.entry.place not in gone
    ]

    latest = _never_accepted(past, _is_reply) | resent
    # A reply that a client wrote down does not prove that any model accepted what came before.
    refused = _never_accepted(past, _is_own_reply) | resent
    refused |= {entry.place for entry in past.messages if entry.refused}
    attached = [s for s in messages if omissions.has_attachments(s.message)]
    given = [s for s in messages if not isinstance(s.message, Reply)]
    said = [s for s in given if not is_standing(s.message)]

    def leave_out(attachments: tuple[Place, ...], contents: tuple[Place, ...] = ()) -> Omissions:
        whole = set(contents)
        return Omissions(tuple(place for place in attachments if place not in whole), contents)

    own = (s for s in window.messages if s.entry.place not in earlier and s.entry.step is not None)
    returned = tuple(s.entry.place for s in own if omissions.has_attachments(s.message))
    attachments = _among(attached, earlier) + returned
    choices = [
        Omissions(),
        leave_out(returned),
        leave_out(_among(attached, latest)),
        leave_out(attachments),
        leave_out((), _among(said, latest)),
        leave_out(attachments, _among(given, refused)),
        leave_out(attachments, _among(messages, refused)),
    ]
    has_reasoning = any(
        omissions.without_reasoning(s.message) != s.message for s in window.messages
    )
    return [each for each in dict.fromkeys(choices) if has_reasoning or each != Omissions()]


def _unanswered_input(entries: list[Entry], ancestors: int) -> tuple[int, int]:
    """Where the turn's input is past its last reply, and where the new message starts.

    A client that keeps the history itself sends that first, with any message that was refused.
    So in a turn with no ancestors, only the user's last message is new.
    """
    given = [(n, e) for n, e in enumerate(entries[ancestors:], ancestors) if e.step is None]
    start = max((n for n, entry in given if _is_reply(entry)), default=ancestors - 1) + 1
    if ancestors:
        return start, start
    users = (n for n, e in given if isinstance(e.message, Prompt) and e.message.role == "user")
    return start, max((start, *users))


def _never_accepted(past: Past, is_reply: Callable[[Entry], bool]) -> set[Place]:
    """The latest stretch of history that no model has answered, from the reply before it.

    That is what a refused turn added, or a note, or a message that was cancelled early.
    """
    entries = past.messages
    answered = max((n for n, entry in enumerate(entries) if _is_own_reply(entry)), default=-1)
    waiting = (n for n, e in enumerate(entries) if e.refused or (n > answered and e.message))
    end = max(waiting, default=-1) + 1
    start = max((n for n in range(end) if is_reply(entries[n])), default=0)
    return {entry.place for entry in entries[start:end]}


def _is_reply(entry: Entry) -> bool:
    """One that shows that a model accepted what came before it."""
    return isinstance(entry.message, Reply) and not entry.inconclusive


def _is_own_reply(entry: Entry) -> bool:
    return entry.step is not None and _is_reply(entry)


def _among(messages: Iterable[Sent], places: set[Place]) -> tuple[Place, ...]:
    return tuple(sent.entry.place for sent in messages if sent.entry.place in places)
