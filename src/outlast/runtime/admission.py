"""Takes in a new turn: finds its place, asks the core, and stores it."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from outlast.core import codec, commands, ids
from outlast.core.answers import Answer, answers_in, check_answers, check_permissions
from outlast.core.callers import Caller
from outlast.core.events import FORMAT, Created, FollowUp, Options
from outlast.core.fold import fold
from outlast.core.messages import Approval, Input, ToolResult, Value
from outlast.core.records import Conversation
from outlast.core.refusals import Refusal
from outlast.core.state import Turn
from outlast.runtime.environment import Environment
from outlast.runtime.ledger import Ledger, not_found
from outlast.runtime.repeats import Identity, Repeats
from outlast.runtime.scheduler import Scheduler
from outlast.runtime.tasks import Tasks
from outlast.store import Reservation, TurnRecord


class NewTurn(Value, kw_only=True):
    caller: Caller
    input: tuple[Input, ...]
    agent: str | None = None  # by default the conversation's, or the host's only one
    options: Options = Options()
    conversation_id: str | None = None
    opens: bool = False  # if there is no such conversation, it is made in the turn's own commit
    previous_turn_id: str | None = None
    if_busy: commands.IfBusy = "reject"
    identity: Identity | None = None
    dismisses: bool = False  # it has no input, and only closes the calls that wait for answers


class Accepted(Value):
    turn_id: str
    repeated: bool = False  # an earlier copy of the request created it


class Admission:
    def __init__(
        self, env: Environment, ledger: Ledger, scheduler: Scheduler, webhooks: Sequence[str]
    ) -> None:
        self._env = env
        self._ledger = ledger
        self._scheduler = scheduler
        self._webhooks = webhooks
        self._latest: dict[str, asyncio.Task[Accepted]] = {}  # by fingerprint, while in flight
        self.in_flight = Tasks()

    async def create(self, request: NewTurn) -> Accepted:
        check_permissions(request.caller, request.input, request.options)
        identity = request.identity
        repeats = Repeats(self._env, self._ledger, request.caller, identity) if identity else None
        fingerprint = repeats.fingerprint if repeats else None
        earlier = self._latest.get(fingerprint or "") if identity and identity.retry_count else None
        task = self.in_flight.spawn(self._create(request, repeats, earlier))
        if fingerprint:
            self._latest[fingerprint] = task
            task.add_done_callback(lambda _: self._forget(fingerprint, task))
        # A client that leaves must not part a commit from the start of its worker, and a refusal
        # that it is no longer there to hear is no error of the host's.
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(task)

    def _forget(self, fingerprint: str, task: asyncio.Task[Accepted]) -> None:
        if self._latest.get(fingerprint) is task:
            del self._latest[fingerprint]

    async def _create(
        self, request: NewTurn, repeats: Repeats | None, earlier: asyncio.Task[Accepted] | None
    ) -> Accepted:
        if earlier:  # it may be this request's first copy
            await asyncio.wait([earlier])
        refusal = None
        while True:
            if repeats and (turn_id := await repeats.find(stored=request.options.store)):
                return Accepted(turn_id, repeated=True)
            if refusal:
                raise refusal
            try:
                if turn_id := await self._attempt(request, repeats):
                    return Accepted(turn_id)
            except Refusal as error:
                refusal = error  # a copy that was stored meanwhile may be the cause, so look again

    async def _attempt(self, request: NewTurn, repeats: Repeats | None) -> str | None:
        """None if another write to the conversation came first."""
        conversation = await self._conversation(request)
        may_answer = any(isinstance(each, Approval | ToolResult) for each in request.input)
        head = None
        if conversation.head and (may_answer or conversation.phase == "failed"):
            head = await self._ledger.turn(conversation.head)
        answers = await self._answers(request, head)
        approvals = [answer for answer in answers if isinstance(answer, Approval)]
        created, data = codec.seal(
            self._created(request, conversation, head if approvals else None)
        )
        assert isinstance(created, Created)
        if request.dismisses:
            transition = commands.dismiss(conversation, created, request.caller)
        else:
            transition = commands.admit(
                conversation,
                head,
                created,
                request.caller,
                if_busy=request.if_busy,
                answers=bool(answers),
                max_queue=self._env.tuning.max_queue,
            )
        record = record_of(created, conversation, repeats.fingerprint if repeats else None)
        reservations = [_answered(approval) for approval in approvals]
        reservations += repeats.reservations(record.id) if repeats else []
        with self._scheduler.keep_place() as has_room:
            lease = has_room and transition.started == record.id
            stored = await self._ledger.commit(
                transition, new_turn=(record, data), lease=lease, reservations=reservations
            )
            if stored and lease:
                self._scheduler.start_new(stored, fold([created]), transition.started_after)
        return record.id if stored else None

    async def _conversation(self, request: NewTurn) -> Conversation:
        if request.conversation_id is not None:
            if request.opens and not await self._env.store.conversation(request.conversation_id):
                fresh = new_conversation(self._env, request.caller.owner)
                return replace(fresh, id=request.conversation_id, named=True)
            return await self._ledger.conversation(request.caller, request.conversation_id)
        if request.previous_turn_id is None:
            return new_conversation(self._env, request.caller.owner)
        previous = await self._previous(request, request.previous_turn_id)
        its = await self._ledger.conversation(request.caller, previous.conversation_id)
        if previous.id in (its.head, *(queued.turn_id for queued in its.queue)):
            return its
        # It has ended for good. If it was cancelled in the queue, there is nothing to branch from.
        may_have_waited = previous.status in ("queued", "cancelled")
        if may_have_waited and not (await self._ledger.turn(previous.id)).began:
            return its
        return replace(
            new_conversation(self._env, its.owner), head=previous.id, agent=previous.agent
        )

    async def _previous(self, request: NewTurn, turn_id: str) -> TurnRecord:
        """An unstored turn cannot be continued, but until it is erased it takes approvals."""
        if any(isinstance(each, Approval) for each in request.input):
            record = await self._env.store.turn(turn_id)
            if record and record.hidden and request.caller.sees(record.owner):
                if (await self._ledger.turn(turn_id)).created.options.store:
                    raise not_found("turn", turn_id)
                return record
        return await self._ledger.record(request.caller, turn_id)

    async def _answers(self, request: NewTurn, head: Turn | None) -> list[Answer]:
        open_calls = head.open_calls if head else ()
        answers = answers_in(request.input, open_calls)
        for answer in answers:
            if isinstance(answer, Approval):
                taken = await self._env.store.reservation(_answered(answer).name)
                asker = await self._env.store.turn(taken.turn_id) if taken else None
                if asker and request.caller.sees(asker.owner):
                    message = f"The request {answer.call_id} has been answered already."
                    raise Refusal("conflict", "already_answered", message, param="input")
        check_answers(answers, open_calls)
        return answers

    def _created(self, request: NewTurn, conversation: Conversation, asker: Turn | None) -> Created:
        """A turn that answers an approval carries on for the agent and the caller that asked."""
        agents = self._env.agents
        only = next(iter(agents)) if len(agents) == 1 else None
        name = asker.created.agent if asker else request.agent or only or conversation.agent
        if not name:
            message = f"Name an agent. This host has: {', '.join(agents)}."
            raise Refusal("invalid", "missing_model", message, param="model")
        agent = self._env.agent(name)
        return Created(
            at=self._env.now(),
            format=FORMAT,
            turn_id=self._env.new_id("resp"),
            conversation_id=conversation.id,
            agent=name,
            caller=asker.created.caller if asker else request.caller,
            by=request.caller.label,
            input=request.input,
            options=request.options,
            follow_ups=(
                *([FollowUp("checkpoint")] if agent.workspace else []),
                *(FollowUp("hook", hook) for hook in agent.end_hooks),
                *(FollowUp("webhook", webhook) for webhook in self._webhooks),
            ),
        )


def new_conversation(env: Environment, owner: str) -> Conversation:
    now = env.now()
    return Conversation(id=env.new_id("conv"), owner=owner, created_at=now, updated_at=now)


def record_of(created: Created, conversation: Conversation, fingerprint: str | None) -> TurnRecord:
    return TurnRecord(
        id=created.turn_id,
        conversation_id=conversation.id,
        owner=conversation.owner,
        agent=created.agent,
        format=created.format,
        created_at=created.at,
        hidden=not created.options.store,
        fingerprint=fingerprint,
    )


def _answered(approval: Approval) -> Reservation:
    """It belongs to the turn that made the call, which outlives every branch that can answer."""
    return Reservation(f"approval:{approval.call_id}", ids.turn_of(approval.call_id) or "")
