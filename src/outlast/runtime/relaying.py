"""Follows a child whose answer a program speaks as its own."""

import asyncio
import contextlib
from collections.abc import Callable

from outlast.core import events as ev
from outlast.core.fold import apply, fold
from outlast.core.refusals import Refusal
from outlast.core.state import Call, Turn
from outlast.core.voice import Relay, Voice
from outlast.runtime.ledger import Ledger
from outlast.store import StoreUnavailable

PAUSE_S = 0.5


class Listener:
    """It listens while the child works. Once that parks or ends, the parent can park as well."""

    def __init__(
        self,
        ledger: Ledger,
        voice: Voice,
        wake: Callable[[], None],
        lend_place: Callable[[], contextlib.AbstractContextManager[object]],
    ) -> None:
        self._ledger = ledger
        self._voice = voice
        self._wake = wake
        self._lend_place = lend_place
        self._task: asyncio.Task[None] | None = None
        self._heard_at: object = None  # the news after which it last listened

    def attend(self) -> None:
        self._voice.pass_floor_on()  # or the turn could park before the next speaker is heard
        relay = self._voice.speaker
        if not isinstance(relay, Relay) or relay.is_listening or relay.has_heard_all:
            return
        call = self._voice.call_of(relay)
        if call and call.wait and (news := (call, call.state, call.report)) != self._heard_at:
            self._heard_at, relay.is_listening = news, True
            self._task = asyncio.create_task(self._listen(relay, call))

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    async def _listen(self, relay: Relay, call: Call) -> None:
        assert call.wait and call.wait.child
        is_last_time = call.state == "done"
        was_stopped = is_last_time and not call.answer
        try:
            # The child may need the very place that its parent holds.
            with self._lend_place():
                while not was_stopped:
                    try:
                        await self._follow(relay, call.wait.child.conversation_id)
                        break
                    except (StoreUnavailable, Refusal):  # a host that drains cancels this task
                        await asyncio.sleep(PAUSE_S)
            relay.has_heard_all = is_last_time
        finally:
            relay.is_listening = False
            self._wake()

    async def _follow(self, relay: Relay, conversation_id: str) -> None:
        ledger = self._ledger
        head = (await ledger.conversation(None, conversation_id)).head
        assert head
        *linked, (_, stored) = await ledger.ancestry(head)
        before = "".join([(await ledger.turn(turn_id)).output_text for turn_id, _ in linked])
        turn: Turn | None = None
        async with contextlib.aclosing(ledger.feeds.follow(head)) as batches:
            async for batch in batches:
                starts_over = turn is None or any(
                    isinstance(event, ev.Superseded) for event in batch
                )
                events = iter(batch)
                turn = turn or fold([next(events)])
                for event in events:
                    apply(turn, event)
                if turn.length < stored:
                    continue
                if starts_over or turn.length - len(batch) < stored:
                    relay.hear(before + turn.output_text, from_the_start=True)
                else:
                    text = "".join(event.text for event in batch if isinstance(event, ev.TextShown))
                    relay.hear(text, from_the_start=False)
                self._wake()
                if turn.parked:
                    return
