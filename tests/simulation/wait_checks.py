"""Judges waits: each stored signal serves one, in order, and none sleeps through its end."""

import json
from dataclasses import dataclass

ONCE, KEPT, WOKEN = "no signal twice", "no signal is lost", "no lost wake-up"


@dataclass(eq=False)
class StoredSignal:
    id: str
    inbox: str
    name: str
    value: str  # unique to one sender
    call_id: str | None


def _names(turn, wait):
    return {(turn.id, name) for name in (wait.get("signal"), *wait.get("tickets", ()))}


class Waits:
    def __init__(self, sim, archive):
        self._sim, self._world, self._archive = sim, sim.world, archive
        self._require = sim.world.require
        self.signals = {}  # by value, in the order in which they were stored
        self._used = set()
        self._timed_out = set()  # turns and names, until that turn waits for the name again

    def unused(self, turn, call_id):
        """The signals that could end this call's wait."""
        name, tickets = turn.waits[call_id].get("signal"), turn.waits[call_id].get("tickets", ())
        return [
            signal
            for signal in self.signals.values()
            if (signal.inbox, signal.name) == (turn.inbox, name)
            and signal.call_id in (None, call_id, *tickets)
            and signal not in self._used
        ]

    def should_wake(self, turn):
        due = turn.parked.get("until", float("inf")) <= self._world.wall_ms()
        answered = (self._archive.children.has_answered(call_id) for call_id in turn.waits)
        return due or any(answered) or any(self.unused(turn, call_id) for call_id in turn.waits)

    def mailed(self):
        for inbox, body in self._sim.disk.query("SELECT turn_id, body FROM mail ORDER BY number"):
            if (letter := json.loads(body))["type"] == "signalled":
                self._stored(inbox, letter)

    def on_signalled(self, turn, event, host):
        logged = any(each["id"] == event["id"] for each in turn.all("signalled"))
        self._require(not logged, ONCE, turn.id, "read", event["value"], "again")
        self._stored(turn.inbox, event)

    def _stored(self, inbox, letter):
        value, call_id = json.loads(letter["value"]), letter.get("call_id")
        if known := self.signals.get(value):
            self._require(known.id == letter["id"], ONCE, value, "was stored twice")
            return
        signal = StoredSignal(letter["id"], inbox, letter["name"], value, call_id)
        turn = [t for t in self._archive.turns.values() if t.inbox == inbox and t.began][-1:]
        for each in turn:
            self._check_in_time(each, signal)
        rivals = [s.value for s in self.signals.values() if call_id and s.call_id == call_id]
        self._require(not rivals, ONCE, call_id, "took", value, "after", rivals)
        self.signals[value] = signal

    def _check_in_time(self, turn, signal):
        is_open = any(wait.get("signal") == signal.name for wait in turn.waits.values())
        if (signal.call_id or "").startswith("ticket_"):
            late = (turn.id, signal.call_id) in self._timed_out
        elif signal.call_id:
            late = not turn.may_be_open(signal.call_id)
        else:
            late = (turn.id, signal.name) in self._timed_out and not is_open
        self._require(not late, KEPT, signal.value, "was taken, but its wait had ended")
        if not (late or is_open):
            self._world.reach("signal comes early")

    def on_wait_began(self, turn, event, host):
        self._timed_out -= _names(turn, event["wait"])

    def on_parked(self, turn, event, host):
        self._world.reach("turn parks")
        self._require(not turn.running, WOKEN, turn.id, "parked beside", turn.running)
        for call_id, wait in turn.waits.items():
            self._require(not self.unused(turn, call_id), WOKEN, call_id, "parked on its signal")
            in_time = event.get("until", float("inf")) <= wait.get("until", float("inf"))
            self._require(in_time, WOKEN, call_id, "is parked past its time")

    def on_tool_finished(self, turn, event, host):
        result = event["result"]
        call_id, wait = result["call_id"], turn.waits.get(result["call_id"])
        if "signal" in event:
            self._use(turn, call_id, json.loads(event["value"]))
        elif wait and "child" not in wait and result.get("outcome", "ok") == "ok":
            self._world.reach("wait times out" if "signal" in wait else "sleep ends")
            self._require(event["at"] >= wait["until"], "endings are true", call_id, "woke early")
            # A workflow's waits end one at a time, so an earlier one may be about to take it.
            alike = [
                each for each in turn.waits.values() if each.get("signal") == wait.get("signal")
            ]
            unused = self.unused(turn, call_id)
            is_spoken_for = len(unused) < len(alike) and not any(each.call_id for each in unused)
            self._require(is_spoken_for, KEPT, call_id, "timed out beside", unused)
            self._timed_out |= _names(turn, wait)
        elif wait:
            self._world.reach("wait is stopped")

    def _use(self, turn, call_id, value):
        signal = self.signals[value]
        self._require(signal not in self._used, ONCE, value, "also served", call_id)
        fitting = sorted(self.unused(turn, call_id), key=lambda each: not each.call_id)
        # One that is meant for this call may still be in the inbox.
        oldest = [each for each in fitting if each.call_id == signal.call_id][:1]
        self._require(oldest == [signal], KEPT, call_id, "took", value, "and not", oldest)
        self._used.add(signal)
        # A spare signal that was judged while this wait was open may be stored just after it.
        self._timed_out.discard((turn.id, signal.name))
        self._world.reach("signal by URL ends a wait" if signal.call_id else "signal ends a wait")
        if not turn.all("wait_began"):
            self._world.reach("wait ends in the turn that inherited it")
