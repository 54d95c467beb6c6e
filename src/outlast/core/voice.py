"""A program's text. One speaks at a time, in the order of asking, and no text comes twice."""

import hashlib
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from outlast.core import events as ev
from outlast.core.repeated_text import TextMatcher
from outlast.core.replay import Ask
from outlast.core.state import Call, Turn

_SAID, _CHILD = "said:", "child:"


@dataclass(slots=True, eq=False)
class Relay:
    """A child's answer, on its way to becoming the program's own."""

    ask: Ask
    is_listening: bool = False  # the child is at work, so more may come at any moment
    has_heard_all: bool = False
    unsaid: list[str] = field(default_factory=list)
    matcher: TextMatcher | None = None  # None: `unsaid` holds the answer from its start

    def hear(self, text: str, *, from_the_start: bool) -> None:
        if from_the_start:
            self.unsaid, self.matcher = [], None
        self.unsaid.append(text)


class Voice:
    def __init__(self, turn: Turn, earlier: Sequence[Turn]) -> None:
        self._turn = turn
        self._latest_first = (turn, *reversed(earlier))
        self._queue: deque[str | Relay | Ask] = deque()  # an Ask is a model call
        self._spoken = Counter(
            source for each in (*earlier, turn) for source in each.program.spoken
        )
        self._says_to_skip = sum(
            n for source, n in self._spoken.items() if source.startswith(_SAID)
        )
        self._shown_earlier = ""  # by a relay that an approval cut short
        for each in earlier:
            before = "" if each.program.spoken else self._shown_earlier
            self._shown_earlier = before + each.program.cut_speech

    @property
    def is_silent(self) -> bool:
        return not self._queue

    @property
    def speaker(self) -> Relay | Ask | None:
        first = self._queue[0] if self._queue else None
        return None if isinstance(first, str) else first

    def say(self, text: str) -> None:
        """A replay skips text by its count as well, since text may hold the time of day."""
        source = _source(text)
        was_said = self._spoken[source] > 0 or self._says_to_skip > 0
        self._spoken[source] -= 1
        self._says_to_skip -= 1
        if not was_said:
            self._queue.append(text)

    def give_floor(self, speaker: Relay | Ask) -> None:
        self._queue.append(speaker)

    def conclude(self, text: str) -> tuple[ev.Event, ...]:
        """A program that returns what its child has just said does not say it again."""
        turn = self._turn
        by_child = turn.program.spoken and turn.program.spoken[-1].startswith(_CHILD)
        if by_child and turn.output_text.endswith(text):
            return ()
        return self._said(text)

    def speak(self) -> tuple[ev.Event, ...]:
        """The next events, which must be applied to the turn before this is asked again."""
        self.pass_floor_on()
        first = self._queue[0] if self._queue else None
        if isinstance(first, str):
            self._queue.popleft()
            return self._said(first)
        return self._relayed(first) if isinstance(first, Relay) else ()

    def pass_floor_on(self) -> None:
        """Past every speaker that has finished."""
        while (speaker := self.speaker) and self._is_over(speaker):
            self._queue.popleft()

    def call_of(self, speaker: Relay | Ask) -> Call | None:
        """Its call, which is in an earlier turn if it got the floor only after an approval."""
        ask = speaker.ask if isinstance(speaker, Relay) else speaker
        calls = (turn.calls.get(ask.call_id or "") for turn in self._latest_first)
        return next(filter(None, calls), None)

    def _is_over(self, speaker: Relay | Ask) -> bool:
        ask = speaker.ask if isinstance(speaker, Relay) else speaker
        if ask.call_id is None:
            return ask.abandoned
        call = self.call_of(speaker)
        if isinstance(speaker, Relay) and self._spoken[_CHILD + ask.call_id] > 0:
            return True
        return call is None or (
            call.state == "done" and not (isinstance(speaker, Relay) and call.wait)
        )

    def _said(self, text: str) -> tuple[ev.Event, ...]:
        if not text:
            return ()
        return (ev.TextShown(len(self._turn.items), text), ev.Spoke(_source(text)))

    def _relayed(self, relay: Relay) -> tuple[ev.Event, ...]:
        if relay.unsaid:
            text, relay.unsaid = "".join(relay.unsaid), []
            if relay.matcher is None:
                relay.matcher, text = (
                    TextMatcher(self._turn),
                    text.removeprefix(self._shown_earlier),
                )
            if events := relay.matcher.text(text):
                return tuple(events)
        if not relay.has_heard_all:
            return ()
        source = f"{_CHILD}{relay.ask.call_id}"
        self._spoken[source], self._shown_earlier = 1, ""
        return (*(relay.matcher.finish() if relay.matcher else ()), ev.Spoke(source))


def _source(text: str) -> str:
    return _SAID + hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
