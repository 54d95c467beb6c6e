"""Judges workflows: a replay sees what the first run saw, and makes no call a second time.

A run may see results that a crash then takes back. So what it has seen counts only once something
that followed from it is stored: a step's intent, a parking or a completion.
"""

import re

from tests.simulation.text_checks import repeated_words

RULE = "a replay equals the first run"


class Replays:
    def __init__(self, sim, archive):
        self._world, self._archive = sim.world, archive
        self._latest = {}  # by host and turn
        self._confirmed = {}  # by turn: a performance, and all that is known to have been seen
        self._opened = {}  # by name and arguments, which are unique to a step or a child
        self._may_reopen = set()
        self.latest_call = {}  # by idempotency key, which a call that is made again keeps

    def begins(self, host, performance):
        self._latest[host, performance.turn_id] = performance

    def confirm(self, performance, length=None):
        seen = performance.seen[:length]
        first, known = self._confirmed.get(performance.turn_id, (performance, []))
        for then, now in zip(known, seen, strict=False):
            self._world.require(then == now, RULE, performance.turn_id, "saw", then, "and now", now)
        if known and first is not performance:
            self._world.reach("workflow is replayed")
        if len(seen) > len(known):
            self._confirmed[performance.turn_id] = (performance, seen)

    def on_calls_opened(self, turn, event, host):
        for call in event["calls"]:
            self.latest_call[call["opaque"]["data"].get("first", call["id"])] = call["id"]
            if call["name"] in ("sleep", "wait_for"):
                continue
            if earlier := self._opened.get((call["name"], call["arguments"])):
                self._world.reach("failed step is made again")
                is_allowed = earlier in self._may_reopen
                self._world.require(is_allowed, "no side effect twice", call["id"], "was", earlier)
            self._opened[call["name"], call["arguments"]] = call["id"]

    def on_raised(self, turn, event, host):
        linked = (each for each in self._archive.of(turn.conversation) if each.inbox == turn.inbox)
        results = (done["result"] for each in linked for done in each.all("tool_finished"))
        returned = {each["call_id"] for each in results if "outcome" not in each}
        self._may_reopen |= set(event["call_ids"]) - returned

    def on_parked(self, turn, event, host):
        if performance := self._latest.get((host, turn.inbox)):
            self.confirm(performance)

    def on_ended(self, turn, event, host):
        changed = event.get("failure", {}).get("code") == "workflow_changed"
        self._world.require(not changed, RULE, turn.id, event.get("failure"))
        performance = self._latest.get((host, turn.inbox))
        if not (performance and event["status"] == "completed" and turn.all("concluded")):
            return
        self.confirm(performance)
        linked = [each for each in self._archive.of(turn.conversation) if each.inbox == turn.inbox]
        text = "".join(each.answer for each in linked)
        said = performance.said_by_its_end
        whole = re.search(".*".join(map(re.escape, said)), text)
        if any(each.all("raised") for each in linked):  # a child that is run again speaks last
            whole = all(piece in text for piece in said)
        once = whole and not repeated_words(text)
        self._world.require(once, "no text twice", turn.id, "has", text, "for", said)
        if turn.inbox != turn.id:
            self._world.reach("workflow completes after an approval")
