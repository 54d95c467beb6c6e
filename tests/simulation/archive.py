"""Watches the stored JSON as it is committed, and judges each event against what came before.

It uses nothing of the core: what it knows of a turn, it has worked out from the raw rows.
"""

import json

from tests.simulation.agent import Policy
from tests.simulation.approval_checks import Approvals
from tests.simulation.child_checks import Children
from tests.simulation.ending_checks import check_ending
from tests.simulation.format_checks import check_format
from tests.simulation.replay_checks import Replays
from tests.simulation.schedule_checks import Schedules
from tests.simulation.stored import Request, StoredTurn
from tests.simulation.text_checks import Texts
from tests.simulation.wait_checks import Waits

FROM_OUTSIDE = ("created", "retried", "abandoned", "forgotten", "tool_finished_late")


class Archive:
    def __init__(self, sim):
        self._sim, self._world, self._require = sim, sim.world, sim.world.require
        self.turns = {}  # in the order in which they were stored, erased ones included
        self.approvals, self.waits = Approvals(sim, self), Waits(sim, self)
        self.children, self.schedules = Children(sim, self), Schedules(sim, self)
        self.replays = Replays(sim, self)
        self._judges = (
            self.approvals,
            self.waits,
            self.children,
            self.schedules,
            self.replays,
            self,
        )

    def of(self, conversation_id):
        return [turn for turn in self.turns.values() if turn.conversation == conversation_id]

    def is_erasable(self, turn):
        """Whether somebody has asked for that, of it or of a turn that it is a child of."""
        return any(
            each.deleted
            or each.conversation in self._sim.doomed
            or (self._world.clock_steps and not each.is_stored)
            for each in (turn, *self.children.ancestors(turn.conversation))
        )

    def leased(self, leases):
        for lease in leases:
            self.turns[lease.turn_id].token = lease.token

    def committed(self, appends, changes, host):
        """The writes say only where to look. What happened is read from the database."""
        for turn_id in dict.fromkeys(append.turn_id for append in appends):
            known = len(self.turns[turn_id].rows) if turn_id in self.turns else 0
            tokens = {
                position: append.token
                for append in appends
                if append.turn_id == turn_id
                for position in range(append.position, append.position + len(append.events))
            }
            for position, row in enumerate(self.rows(turn_id, known), known):
                self._world.note("stored", turn_id, position, row)
                self._add(turn_id, row, tokens.get(position), host)
        for started in (u.turn_id for c in changes for u in c.updates if u.parent_id):
            for (parent,) in self._sim.disk.query(
                "SELECT parent_id FROM turns WHERE id = ?", started
            ):
                self.turns[started].parent = parent
        if any(change.sent for change in changes):
            self.waits.mailed()
        self.children.committed()

    def rows(self, turn_id, start=0):
        found = self._sim.disk.query(
            """SELECT body FROM events JOIN turns ON turn = number
            WHERE id = ? AND position >= ? ORDER BY position""",
            turn_id,
            start,
        )
        return [body for (body,) in found]

    def _add(self, turn_id, row, token, host):
        event = json.loads(row)
        kind = event["type"]
        if kind == "created":
            request, texts = self._request(event), Texts(self._world, turn_id)
            self.turns[turn_id] = StoredTurn(
                turn_id, event["conversation_id"], request, texts, event
            )
        turn = self.turns[turn_id]
        if token is not None:
            self._require(token >= turn.token, "fencing", turn_id, "took", kind, "under", token)
        if turn.status not in ("queued", "in_progress") and kind not in FROM_OUTSIDE:
            closing = turn.resumable and kind == "tool_finished"
            self._require(closing, "first ending wins", turn_id, "took", kind)
        previous = self.turns.get(event["parent"]) if kind == "began" else None
        check_format(self._world, turn, event, previous)
        for judge in self._judges:
            if on_event := getattr(judge, f"on_{kind}", None):
                on_event(turn, event, host)
        turn.texts.add(event)
        turn.rows.append(row)
        turn.events.append(event)

    def _request(self, created):
        """A child's turn keeps its own options, so an approval names its request itself."""
        given = created["input"]
        names = [each.get("reason") for each in given]
        names.append(created.get("options", {}).get("metadata", {}).get("n"))
        known = next((self._sim.requests[n] for n in names if n in self._sim.requests), None)
        return known or (Request("", tuple(given), {}) if created["agent"] else None)

    def on_created(self, turn, event, host):
        if request := turn.request:
            request.turns.append(turn)
            turn.may_cancel = turn.must_cancel = not request.input
            for other in self.of(turn.conversation):
                if request.if_busy == "steer" and other.status == "in_progress":
                    other.steered = True

    def on_claimed(self, turn, event, host):
        if turn.held:
            turn.crashes += 1
            self._world.reach("turn taken over")
            self._require(self._world.upsets, "a turn goes on", turn.id, "changed hands unprovoked")
        turn.status, turn.held, turn.parked = "in_progress", True, None
        turn.running.clear()

    def on_released(self, turn, event, host):
        self._world.reach("turn handed over")
        turn.held = False

    def on_parked(self, turn, event, host):
        turn.held, turn.parked = False, event

    def on_wait_began(self, turn, event, host):
        call_id = event["call_id"]
        self._require(turn.may_be_open(call_id), "valid history", call_id, "waits, but has ended")
        turn.waits[call_id] = event["wait"]
        turn.running.pop(call_id, None)

    def on_child_reported(self, turn, event, host):
        turn.needs[event["call_id"]] = event.get("needs", ())

    def on_began(self, turn, event, host):
        turn.began = True
        self._alone(turn)
        if parent := self.turns.get(event["parent"]):
            self._require(parent.final, "turns in order", turn.id, "follows unfinished", parent.id)
            if parent.conversation != turn.conversation:
                self._world.reach("branch")
        siblings = self.of(turn.conversation)
        for other in siblings if turn.request else ():
            if other.began and other is not turn and other.request:
                self._sim.require_checkpoint(other)
        in_order = turn.conversation not in self._sim.reordered
        if turn.request and turn.request.waits_its_turn and in_order:
            passed = [t.id for t in siblings[: siblings.index(turn)] if not (t.began or t.final)]
            self._require(not passed, "turns in order", turn.id, "overtook", passed)
        for left in event.get("calls", ()):
            turn.calls[left["call"]["id"]] = left["call"]
        self._inherit(turn, event)
        if turn.inbox != turn.id:
            self._take_over(turn, parent)

    def _inherit(self, turn, event):
        """Only an approved call, or one that stays open, needs more events in this log."""
        given = turn.events[0]["input"]
        answers = {each["call_id"]: each for each in given if "call_id" in each}
        for call_id in turn.calls:
            stays_open = call_id not in answers and 0 < len(answers) == len(given)
            if stays_open or answers.get(call_id, {}).get("approved"):
                turn.unanswered[call_id] = None

    def _take_over(self, turn, asker):
        """The calls that were waiting, or had not started, beside those that needed an answer."""
        for call_id in (call_id for call_id, to in asker.unanswered.items() if not to):
            turn.calls[call_id], turn.unanswered[call_id] = asker.calls[call_id], None
        turn.waits, turn.needs = dict(asker.waits), dict(asker.needs)

    def _alone(self, turn):
        busy = [t.id for t in self.of(turn.conversation) if t.began and not t.final]
        self._require(busy == [turn.id], "turns in order", "running at once:", busy)

    def on_model_called(self, turn, event, host):
        self._require(not turn.unanswered, "valid history", turn.id, "has", list(turn.unanswered))
        self._require(not turn.provider_worked, "no side effect twice", turn.id, "asked again")

    def on_model_failed(self, turn, event, host):
        if event.get("transient") and turn.down_since is None:
            turn.down_since = event["at"]

    def on_waiting(self, turn, event, host):
        if event.get("outage"):
            self._world.reach("turn parks for an outage")

    def on_simplified(self, turn, event, host):
        self._world.reach("plainer history: " + (" and ".join(event["omissions"]) or "reasoning"))

    def on_provider_worked(self, turn, event, host):
        turn.provider_worked = True

    def on_model_finished(self, turn, event, host):
        turn.down_since = None
        answer = self._sim.answers.get(event.get("usage", {}).get("provider_ms"))
        self._require(answer and answer.finished, "failures are visible", turn.id, "a cut stream")
        if not answer:
            return
        calls = event.get("calls", [])
        if answer.reason == "content_filter":
            self._require(not calls, "cut calls never run", turn.id, "past a content filter")
            answer.calls, answer.cut = [], False
        logged = ([(call["name"], call["arguments"]) for call in calls], "cut" in event)
        self._require(logged == (answer.calls, answer.cut), "cut calls never run", turn.id, logged)
        turn.texts.check_finished(answer)
        if "reminder" in event:
            self._world.reach("asked once more")
        turn.calls.update((call["id"], call | {"cut": answer.cut}) for call in calls)
        # Asking again after a cut call would repeat the provider's work too.
        turn.provider_worked &= answer.cut
        if not answer.cut:
            turn.unanswered.update((call["id"], None) for call in calls)

    def on_calls_opened(self, turn, event, host):
        for call in event["calls"]:
            turn.calls[call["id"]], turn.unanswered[call["id"]] = call, None

    def on_tool_started(self, turn, event, host):
        call_id = event["call_id"]
        self._require(turn.may_be_open(call_id), "no side effect twice", call_id, "has a result")
        self._require(not (turn.must_cancel or turn.steered), "stops are obeyed", call_id, "began")
        policy = host.policies.get(turn.calls[call_id]["name"], Policy())
        if policy.approval and not turn.intents(call_id):
            self._require(call_id in self.approvals.approved, "approval first", call_id)
            self._world.reach("approved call runs")
        if turn.calls[call_id]["name"] not in ("sleep", "wait_for"):  # which run no user's code
            turn.running[call_id] = policy.parallel
        if len(turn.running) > 1:
            self._world.reach("tools in parallel")
            self._require(all(turn.running.values()), "a lone tool runs alone", turn.running)

    def on_tool_finished(self, turn, event, host):
        call_id = event["result"]["call_id"]
        # Format 1 has no other way to say what became of a call that was answered elsewhere.
        elsewhere = turn.format == 1 and self._went_on_elsewhere(turn, call_id)
        is_open = turn.may_be_open(call_id) or elsewhere
        self._require(is_open, "valid history", call_id, "has two results")
        turn.waits.pop(call_id, None)
        turn.unanswered.pop(call_id, None)
        turn.answered_late.discard(call_id)
        turn.running.pop(call_id, None)

    def _went_on_elsewhere(self, turn, call_id):
        """Another turn has answered it, or has taken it over by answering a call beside it."""
        beside = [left["call"]["id"] for left in turn.all("began")[0].get("calls", ())]
        others = (other for other in self.turns.values() if other is not turn)
        answered = {each.get("call_id") for other in others for each in other.created["input"]}
        closed = [event["result"]["call_id"] for event in turn.all("tool_finished")]
        return call_id in beside and call_id not in closed and not answered.isdisjoint(beside)

    def on_tool_lost(self, turn, event, host):
        turn.running.pop(event["call_id"], None)

    def on_tool_backing_off(self, turn, event, host):
        call_id = event["call_id"]
        failures = sum(lost["call_id"] == call_id for lost in turn.all("tool_lost"))
        allowed = host.policies[turn.calls[call_id]["name"]].retries
        self._require(failures <= allowed, "limits hold", call_id, "is retried too often")
        self._world.reach("tool is retried")

    def on_tool_finished_late(self, turn, event, host):
        self._world.reach("late result")
        if (call_id := event["result"]["call_id"]) in turn.unanswered.keys() - turn.waits.keys():
            del turn.unanswered[call_id]
            turn.answered_late.add(call_id)

    def on_tool_deferred(self, turn, event, host):
        self._world.reach(f"call left for the {event['to']}")
        turn.unanswered[event["call_id"]] = event["to"]

    def on_ended(self, turn, event, host):
        check_ending(self._sim, turn, event)
        status = event["status"]
        turn.status, turn.final, turn.held = status, status != "failed", False

    def on_retried(self, turn, event, host):
        self._require(turn.resumable, "first ending wins", turn.id, "reopened as", turn.status)
        self._alone(turn)
        turn.status, turn.attempt = "in_progress", turn.attempt + 1
        turn.crashes, turn.provider_worked, turn.down_since = 0, False, None
        if event.get("rerun"):
            self._world.reach("rerun")
            self._require(
                turn.id in self._sim.reruns_asked, "no side effect twice", "unasked rerun"
            )

    def on_abandoned(self, turn, event, host):
        self._world.reach("failure abandoned")
        self._require(turn.resumable, "first ending wins", turn.id, "abandoned as", turn.status)
        self._require(not turn.unanswered, "valid history", turn.id, "left", list(turn.unanswered))
        turn.final = True
