"""Users, who send every command at awkward moments and check each reply against the archive."""

import asyncio
import contextlib

import msgspec

from outlast.core.callers import OPERATOR
from outlast.core.events import Options
from outlast.core.messages import Approval, Image, Prompt, Text, ToolResult, ToolSpec, prompt
from outlast.core.refusals import Refusal
from outlast.core.retries import Verified
from outlast.protocols.responses.projection import Projection
from outlast.runtime import Identity, NewTurn
from tests.simulation.agent import SCHEMA
from tests.simulation.hosts import NO_REPLY, Disconnected
from tests.simulation.refusals import FORBIDDEN
from tests.simulation.stored import Request

SEEN = "committed before seen"
JOINED_FOR_MS = 598_000  # less what the hosts' clocks may differ by
BROWSER = ToolSpec("browser", "Runs in the client.", SCHEMA)


class Clients:
    def __init__(self, sim):
        self._sim, self._world, self._rng = sim, sim.world, sim.world.rng
        self._require, self._turns = sim.world.require, sim.archive.turns
        self.busy = []

    def begin(self, work):
        self.busy.append(asyncio.create_task(work))

    async def act(self, duration_s):
        world = self._world
        self.begin(self.send(self._request({})))
        count = round(duration_s * self._sim.commands_per_s)
        for at in sorted(self._rng.uniform(0, duration_s) for _ in range(count)):
            await asyncio.sleep(at - world.loop.time())
            failed = [turn for turn in self._turns.values() if turn.resumable]
            asking = [t for t in self._turns.values() if t.final and t.unanswered][-2:]
            unfinished = (turn for turn in self._turns.values() if not turn.final)
            waiting = [t for t in unfinished if any("signal" in wait for wait in t.waits.values())]
            pools = {"retry": failed, "answer": asking, "withdraw": asking, "go_back": asking}
            pools["signal"] = waiting + self._recent()[-1:]
            weights = {"message": 6, "cancel": 1.5, "follow": 1.5, "delete": 0.5, "edit": 0.5}
            if world.focus == "trims":
                weights["edit"] = 3
            elif world.focus and not all(turn.final for turn in self._turns.values()):
                weights |= {"message": 1, "cancel": 0.7, "follow": 4}  # which lets it get far
            command = world.pick(
                **weights,
                **dict.fromkeys(("withdraw", "go_back"), 3 if asking else 0),
                retry=12 if failed else 0.3,
                answer=8 if asking else 0,
                signal=5 if waiting else 1.5 if world.focus == "waits" else 0.1,
            )
            if not self._turns:
                command = "message"
            pool = pools.get(command) or self._recent()
            turn = self._rng.choice(pool) if pool else None
            for _ in range(2 if world.chance(0.25) else 1):  # two at once, to race
                self.begin(getattr(self, command)(turn))
        await asyncio.sleep(duration_s - world.loop.time())

    def _recent(self):
        turns = list(self._turns.values())
        if self._world.chance(0.3):
            return turns
        children = self._sim.archive.children.by_conversation
        return [turn for turn in turns if turn.conversation not in children][-2:]

    async def ask(self, what, request, patience_s=None):
        host = self._sim.any_host()
        if host is None:
            raise Disconnected
        self._world.note("client", *what, "at", host.process.name)
        try:
            return await host.ask(request, patience_s)
        except Refusal as refusal:
            self._world.reach(f"refused: {refusal.code}", *what)
            if refusal.code == "shutting_down":
                raise Disconnected from None
            raise

    def _request(self, place, *given, **fields):
        n = str(next(self._world.serial))
        request = Request(n, given or (self._message(n),), place, **fields)
        self._sim.requests[n] = request
        return request

    def _message(self, n):
        if not self._world.strikes("refused content"):
            return prompt(f"message {n}")
        kind = self._world.pick(text=1, image=1, harmless=1)
        if kind == "text":
            return prompt(f"message {n}, {FORBIDDEN}")
        return Prompt((Text(f"message {n}"), Image(FORBIDDEN if kind == "image" else kind)))

    def _place(self, turn):
        if self._world.chance(0.5):
            return {"previous_turn_id": turn.id}
        return {"conversation_id": turn.conversation}

    async def message(self, turn):
        world = self._world
        await self.send(
            self._request(
                self._place(turn) if turn and world.chance(0.9) else {},
                if_busy=world.pick(reject=1, queue=2, steer=1),
                store=world.chance(0.95),
            )
        )

    async def answer(self, turn):
        if self._world.chance(0.1):
            request = self._request({"conversation_id": turn.conversation})
            request.input = ()  # which dismisses the open calls
            await self.send(request)
            return
        left = [(call_id, to) for call_id, to in turn.unanswered.items() if to]
        await self.approve(turn, left[:1] + [each for each in left[1:] if self._world.chance(0.7)])

    async def approve(self, turn, calls=None):
        world, request = self._world, self._request(self._place(turn))
        request.input = tuple(
            Approval(call_id, world.chance(0.8), request.n)
            if to == "approver"
            else ToolResult(call_id, "from the client")
            for call_id, to in calls or turn.unanswered.items()
            if to
        )
        if not (request.input and (world.healed or world.chance(0.8))):
            request.input += (prompt(f"message {next(world.serial)}"),)
        return await self.send(request)

    async def withdraw(self, asker):
        """The customer has second thoughts, and staff then approve the old request."""
        how = self._world.pick(message=1, cancel=1, delete=1)
        await getattr(self, how)(asker)
        self._world.reach(f"approval after a {how}")
        await self.approve(asker)

    async def go_back(self, asker):
        """A request is answered, and the conversation then goes on as if it had not been."""
        answering = await self.approve(asker)
        await asyncio.sleep(self._rng.uniform(0, 0.5))
        place = {"previous_turn_id": asker.id}
        if answering and self._world.chance(0.5):
            await self.delete(answering)
            place = {"conversation_id": asker.conversation}
        await self.send(self._request(place))

    async def signal(self, turn):
        await self._sim.senders.by_id(turn)

    async def send(self, request):
        """As an SDK does: again, with a higher retry count, when no reply comes."""
        world = self._world
        request.key = request.n if world.chance(0.4) else None
        options = Options(
            client_tools=(BROWSER,) if self._sim.client_tools else (),
            store=request.store,
            metadata={"n": request.n},
        )
        for count in range(3):
            new = NewTurn(
                caller=OPERATOR,
                input=request.input,
                options=options,
                if_busy=request.if_busy,
                dismisses=not request.input,
                identity=Identity(digest=request.n, idempotency_key=request.key, retry_count=count),
                **request.place,
            )
            earlier = list(request.turns)
            patience_s = 0.01 if not world.healed and world.chance(0.1) else None
            try:
                what = ("create", request.n, request.if_busy, request.place, f"copy {count}")
                accepted = await self.ask(what, lambda r, new=new: r.create(new), patience_s)
            except NO_REPLY:
                await asyncio.sleep(self._rng.uniform(0, 0.6))
            except Refusal:
                return None
            else:
                return await self._accepted(request, accepted, earlier)
        return None

    async def _accepted(self, request, accepted, earlier):
        world, turn = self._world, self._turns.get(accepted.turn_id)
        self._require(turn in request.turns, SEEN, accepted, "is not stored")
        if accepted.repeated:
            world.reach("repeat found by key" if request.key else "repeat joined")
        # Without a key, a copy is not recognised on its way to the store, or ten minutes later.
        recent = [t for t in earlier if world.wall_ms() - t.created["at"] < JOINED_FOR_MS]
        known = request.turns if request.key else recent
        if known and not any(self._erasable(t) for t in request.turns):
            once = len(known) == 1 if request.key else turn in earlier or accepted.repeated
            self._require(once, "no side effect twice", "request", request.n, "made two turns")
        if world.strikes("poison"):
            self._sim.poisoned.add(turn.id)
        with contextlib.suppress(Disconnected):
            if host := self._sim.any_host():
                await host.ask(lambda runtime: _delivered(runtime, turn.id))
        if world.healed or world.chance(0.5):
            await self.follow(turn)
        return turn

    def _erasable(self, turn):
        return self._sim.archive.is_erasable(turn)

    async def cancel(self, turn):
        turn.may_cancel = True
        attempt, had_ended = turn.attempt, turn.final
        with contextlib.suppress(Refusal, *NO_REPLY):
            await self.ask(("cancel", turn.id), lambda r: _cancel(r, turn))
            turn.must_cancel = True
            turn.withdrawn |= had_ended and turn.is_stored
            self._require(not turn.resumable, "stops are obeyed", turn.id, "attempt", attempt)

    async def retry(self, turn):
        world = self._world
        kinds = {
            "carry_on": 2,
            "rerun": 2,
            "verified": 1,
            "failed": turn.inbox in self._sim.programs,
        }
        kind = world.pick(**kinds) if turn.unanswered else "carry_on"
        resolution = {"carry_on": "continue", "verified": Verified("seen")}.get(kind, kind)
        if kind == "verified":  # which is for one call
            unknown = [call_id for call_id in turn.unanswered if turn.intents(call_id)]
            resolution = resolution if len(unknown) < 2 else {unknown[0]: resolution}
        if kind == "rerun":
            self._sim.reruns_asked.add(turn.id)
        attempt = self._rng.choice((None, turn.attempt, turn.attempt, turn.attempt - 1))
        with contextlib.suppress(Refusal, *NO_REPLY):
            length = await self.ask(
                ("retry", turn.id, attempt, kind),
                lambda r: r.retry(OPERATOR, turn.id, attempt=attempt, resolution=resolution),
            )
            world.reach(f"retry: {kind}")
            reopened = sum(event["type"] == "retried" for event in turn.events[:length])
            won = (turn.id, reopened) not in self._sim.retries_won and attempt in (None, reopened)
            self._require(reopened and won, "one retry wins", turn.id, attempt, reopened)
            self._sim.retries_won.add((turn.id, reopened))

    async def delete(self, turn):
        with contextlib.suppress(Refusal, *NO_REPLY):
            if self._world.chance(0.7):
                turn.may_cancel = turn.deleted = True
                await self.ask(("delete", turn.id), lambda r: r.delete(OPERATOR, turn.id))
                turn.must_go = True
                self._world.reach("turn deleted")
            else:
                self._sim.doomed.add(id := turn.conversation)
                await self.ask(("delete", id), lambda r: r.conversations.delete(OPERATOR, id))
                for each in self._sim.archive.of(id):
                    each.must_go = True
                self._world.reach("conversation deleted")
            turn.must_cancel = turn.withdrawn = True

    async def edit(self, turn):
        where, siblings = (OPERATOR, turn.conversation), self._sim.archive.of(turn.conversation)
        if any(each.all("trimmed") for each in siblings):
            turn = self._rng.choice(siblings[:2])  # it is probably behind the trim
        with contextlib.suppress(Refusal, *NO_REPLY):
            if turn.status == "queued":
                self._sim.reordered.add(turn.conversation)
                await self.ask(
                    ("reorder", turn.id), lambda r: r.conversations.reorder(*where, [turn.id])
                )
                self._world.reach("queue reordered")
            elif turn.messages and self._world.chance(0.6):
                place, text = self._rng.choice(list(turn.messages.items()))
                self._sim.unsaid.add(text)
                await self.ask(
                    ("forget", text),
                    lambda r: r.conversations.forget(*where, turn.id, inputs=(place,)),
                )
                self._world.reach("message forgotten")
            elif turn.calls:
                self._sim.edited.add(turn.id)
                calls = (self._rng.choice(list(turn.calls)),)
                await self.ask(
                    ("forget", *calls),
                    lambda r: r.conversations.forget(*where, turn.id, calls=calls),
                )
                self._world.reach("call forgotten")
            else:
                note = (prompt(f"note {next(self._world.serial)}"),)
                await self.ask(
                    ("note", turn.conversation), lambda r: r.conversations.add_items(*where, note)
                )
                self._world.reach("note added")

    async def follow(self, turn):
        """Comes back, to any replica, until it has seen the turn at rest."""
        while True:
            try:
                return await self.ask(("follow", turn.id), lambda r: self._read(r, turn))
            except Disconnected:
                await asyncio.sleep(0.7)
            except Refusal:
                return self._require(self._erasable(turn), SEEN, turn.id, "has vanished")

    async def _read(self, runtime, turn):
        position, stored = 0, len(turn.rows)
        after, received = self._rng.choice((-1, self._rng.randrange(12))), bytearray()
        projection = Projection(after)
        turn.streams.append((after, received))
        async with contextlib.aclosing(runtime.follow(turn.id)) as batches:
            async for batch in batches:
                for event in batch:
                    row = msgspec.json.encode(event)
                    same = turn.rows[position : position + 1] == [row]
                    self._require(same, SEEN, turn.id, "a follower got", position, row)
                    position += 1
                received += projection.read(batch)
                if not self._world.healed and self._world.chance(0.05):
                    await asyncio.sleep(1)  # a slow reader
        kinds = [event["type"] for event in turn.events[:position]]
        at_rest = kinds.count("ended") > kinds.count("retried")
        self._require(at_rest and position >= stored, SEEN, turn.id, "a feed closed at", position)

    async def carry_on(self, conversation_id):
        """Once the faults have stopped, a new message must be answered."""
        return await self.send(self._request({"conversation_id": conversation_id}))


async def _cancel(runtime, turn):
    """Only the request that made an unstored turn can cancel it, as it leaves."""
    if turn.is_stored:
        await runtime.cancel(OPERATOR, turn.id)
    elif record := await runtime.env.store.turn(turn.id):
        await runtime.cancel_own(OPERATOR, record)


async def _delivered(runtime, turn_id):
    runtime.delivered(turn_id)
