"""Takes in a new turn: finds its place, asks the core, and stores it."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from outlast.agent import Hosted
from outlast.core import approvals, children, commands, holding, ids
from outlast.core.answers import Answer, answers_in, check_answers, check_permissions, only_answers
from outlast.core.callers import Caller
from outlast.core.events import Created, Options
from outlast.core.fold import fold
from outlast.core.input_texts import surviving, texts_in, with_texts
from outlast.core.messages import Approval, Input, ToolResult, Value
from outlast.core.records import Conversation
from outlast.core.refusals import Refusal
from outlast.core.state import Turn
from outlast.core.transition import Transition
from outlast.runtime import metering, new_turns
from outlast.runtime.environment import Environment
from outlast.runtime.ledger import Ledger, not_found
from outlast.runtime.repeats import Identity, Repeats
from outlast.runtime.scheduler import Scheduler
from outlast.runtime.screening import Screen
from outlast.runtime.tasks import Tasks
from outlast.store import FIRST_TOKEN, Lease, TurnRecord

REMEMBERED_TURNS = 10_000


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
    screened_by: str | None = None  # the agent whose hooks have read the input
    # Awaited once nothing else refuses the turn, just before each try to store it.
    make_way: Callable[[], Awaitable[None]] | None = None


class Accepted(Value):
    turn_id: str
    repeated: bool = False  # an earlier copy of the request created it


class Admission:
    def __init__(self, env: Environment, ledger: Ledger, scheduler: Scheduler) -> None:
        self._env = env
        self._ledger = ledger
        self._scheduler = scheduler
        self._latest: dict[str, asyncio.Task[Accepted]] = {}  # by fingerprint, while in flight
        self._admitted: OrderedDict[str, None] = OrderedDict()  # the latest turns' ids
        self.in_flight = Tasks()

    async def create(self, request: NewTurn) -> Accepted:
        check_permissions(request.caller, request.input, request.options)
        identity, repeats = request.identity, self._repeats(request)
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

    def _repeats(self, request: NewTurn) -> Repeats | None:
        identity = request.identity
        return Repeats(self._env, self._ledger, request.caller, identity) if identity else None

    def _forget(self, fingerprint: str, task: asyncio.Task[Accepted]) -> None:
        if self._latest.get(fingerprint) is task:
            del self._latest[fingerprint]

    async def _create(
        self, request: NewTurn, repeats: Repeats | None, earlier: asyncio.Task[Accepted] | None
    ) -> Accepted:
        if earlier:  # it may be this request's first copy
            await asyncio.wait([earlier])
        if (screened := await self._screened(request)) is not request:
            request, repeats = screened, self._repeats(screened)
        refusal = None
        while True:
            if repeats and (turn_id := await repeats.find(stored=request.options.store)):
                return Accepted(turn_id, repeated=True)
            if refusal:
                raise refusal
            try:
                if turn_id := await self._attempt(request, repeats):
                    self._admitted[turn_id] = None
                    if len(self._admitted) > REMEMBERED_TURNS:
                        self._admitted.popitem(last=False)
                    return Accepted(turn_id)
            except Refusal as error:
                refusal = error  # a copy that was stored meanwhile may be the cause, so look again

    async def _screened(self, request: NewTurn) -> NewTurn:
        """This comes before the search for repeats, whose digests are stored too."""
        env, given = self._env, request.input
        if not any(each.input_hooks for each in env.hosted.values()):
            return request
        if not (said := texts_in(given)):
            return request
        conversation = await self._conversation(request)
        head = await env.store.turn(conversation.head or "") if _approves(request) else None
        agent = env.hosted.get(head.agent) if head else self._agent(request, conversation, None)
        if not (agent and agent.input_hooks):
            return request
        kept = await Screen(env, [agent], request.caller, conversation).texts(said)
        if identity := request.identity:
            left = with_texts(given, map(surviving, (text for _, text in said), kept))
            digest = Identity.digest_of(identity.beside_input, ascii(msgspec.to_builtins(left)))
            identity = replace(identity, digest=digest)
        return replace(
            request, input=with_texts(given, kept), identity=identity, screened_by=agent.name
        )

    async def _attempt(self, request: NewTurn, repeats: Repeats | None) -> str | None:
        """None if another write to the conversation came first."""
        conversation = await self._conversation(request)
        t = await self._admit(request, conversation)
        if request.make_way:
            await request.make_way()
        assert t.new_turn
        created = t.new_turn[0]
        t.reservations += repeats.reservations(created.turn_id) if repeats else []
        with self._scheduler.keep_place() as has_room:
            lease = has_room and t.started == created.turn_id
            fingerprint = repeats.fingerprint if repeats else None
            stored = await self._ledger.commit(t, lease=lease, fingerprint=fingerprint)
            if stored and lease:
                first = Lease(created.turn_id, FIRST_TOKEN)
                self._scheduler.start(first, stored, fold([created]), t.started_after)
        return created.turn_id if stored else None

    async def _admit(self, request: NewTurn, conversation: Conversation) -> Transition:
        caller, head = request.caller, await self._head(request, conversation)
        if head is None:
            await self._check_readable(conversation)
        else:
            holding.check_not_answered(head, request.input)
        answers = await self._answers(request, conversation, head)
        approving = [answer for answer in answers if isinstance(answer, Approval)]
        is_only_answers = only_answers(request.input, head.open_calls if head else ())
        if head and not is_only_answers and _ends(request, conversation):
            await self._ledger.check_may_stop_descendants(caller, head)
        if request.dismisses:
            if head is None:
                raise commands.nothing_to_dismiss()
            return new_turns.dismissal(self._env, conversation, head, caller, request.options)
        if not (is_only_answers and approving):
            children.refuse_if_child(conversation)

        # A turn that answers an approval carries on for the agent and the caller that asked.
        asked = head.created if head and approving else None
        agent = self._agent(request, conversation, asked)
        if agent.name != request.screened_by:  # the conversation may just have changed agents
            screen = Screen(self._env, [agent], caller, conversation)
            request = replace(request, input=await screen.input(request.input))
        if not asked:
            agent.check_input(request.input)
        if not is_only_answers:  # an answer is never lost: its turn stops before it asks the model
            await metering.refuse_past_budget(self._env, conversation)
        goes_on = head if is_only_answers and conversation.awaits_answers else None
        created, data = new_turns.created(
            self._env,
            conversation,
            head,
            agent=agent.name,
            caller=asked.caller if asked else caller,
            by=caller.label,
            input=request.input,
            options=asked.options if asked and conversation.parent else request.options,
            follow_ups=new_turns.follow_ups(self._env, agent),
            continues=goes_on.inbox if goes_on and goes_on.format >= 2 else None,
        )
        t = commands.admit(
            conversation,
            head,
            created,
            caller,
            if_busy=request.if_busy,
            answers=bool(answers),
            max_queue=self._env.tuning.max_queue,
        )
        t.new_turn = (created, data)
        t.reservations += [approvals.reservation(each, created.turn_id) for each in approving]
        # An earlier answer may have been cancelled in the queue.
        if goes_on and not await self._env.store.reservation(approvals.handover_name(goes_on.id)):
            t.reservations.append(approvals.handover(goes_on, created.turn_id))
        return t

    async def _conversation(self, request: NewTurn) -> Conversation:
        if request.conversation_id is not None:
            if request.opens and not await self._env.store.conversation(request.conversation_id):
                fresh = new_turns.conversation(self._env, request.caller)
                return replace(fresh, id=request.conversation_id, named=True)
            return await self._ledger.conversation(request.caller, request.conversation_id)
        if request.previous_turn_id is None:
            return new_turns.conversation(self._env, request.caller)
        previous = await self._previous(request, request.previous_turn_id)
        its = await self._ledger.conversation(request.caller, previous.conversation_id)
        is_latest = previous.id in (its.head, *(queued.turn_id for queued in its.queue))
        if is_latest or _approves(request) or its.parent:  # neither of those may start a branch
            return its
        if its.head and its.phase == "failed" and _may_answer(request):  # no way around a hold
            holding.check_not_answered(await self._ledger.turn(its.head), request.input)
        # It has ended for good. If it was cancelled in the queue, there is nothing to branch from.
        may_have_waited = previous.status in ("queued", "cancelled")
        if may_have_waited and not (await self._ledger.turn(previous.id)).began:
            return its
        fresh = new_turns.conversation(self._env, its)
        earlier = its.earlier_agents  # the branch shares their turns
        return replace(fresh, head=previous.id, agent=previous.agent, earlier_agents=earlier)

    async def _previous(self, request: NewTurn, turn_id: str) -> TurnRecord:
        """An unstored turn cannot be continued, but until it is erased it takes approvals."""
        if _approves(request):
            record = await self._env.store.turn(turn_id)
            if record and record.hidden and await self._ledger.sees(request.caller, record):
                if (await self._ledger.turn(turn_id)).created.options.store:
                    raise not_found("turn", turn_id)
                return record
        return await self._ledger.record(request.caller, turn_id)

    async def _head(self, request: NewTurn, conversation: Conversation) -> Turn | None:
        """Read only if the new turn may answer it or end it."""
        if conversation.head and (_may_answer(request) or _ends(request, conversation)):
            return await self._ledger.turn(conversation.head)
        return None

    async def _check_readable(self, conversation: Conversation) -> None:
        """After a newer release's turn, no worker here could run the next. So that is refused now.

        A turn that was admitted here has this release's format, and is not read.
        """
        head = conversation.head
        if head and conversation.phase == "idle" and head not in self._admitted:
            await self._ledger.histories.only(head)

    async def _answers(
        self, request: NewTurn, conversation: Conversation, head: Turn | None
    ) -> list[Answer]:
        open_calls = head.open_calls if head else ()
        answers = answers_in(request.input, open_calls)
        for call_id in (answer.call_id for answer in answers if isinstance(answer, Approval)):
            answered = bool(await self._env.store.reservation(approvals.reservation_name(call_id)))
            can_answer = approvals.is_open(conversation, head, call_id) and not answered
            if not can_answer and await self._was_asked(request.caller, call_id):
                raise approvals.refusal(conversation, head, call_id, answered=answered)
        check_answers(answers, open_calls)
        approvals.check_not_reopened(conversation, head, request.input)
        return answers

    async def _was_asked(self, caller: Caller, call_id: str) -> bool:
        asker = await self._env.store.turn(ids.turn_of(call_id) or "")
        if not (asker and await self._ledger.sees(caller, asker)):
            return False
        return call_id in (await self._ledger.turn(asker.id)).calls

    def _agent(
        self, request: NewTurn, conversation: Conversation, asked: Created | None
    ) -> Hosted[Any]:
        if asked:
            return self._env.hosted.get(asked.agent) or self._env.agent(request.caller, asked.agent)
        agents = self._env.agents_for(request.caller)
        only = next(iter(agents)) if len(agents) == 1 else None
        if not (name := request.agent or only or conversation.agent):
            message = f"Name an agent. This host has: {', '.join(agents) or 'no public agent'}."
            raise Refusal("invalid", "missing_model", message, param="model")
        agent = self._env.agent(request.caller, name)
        if agent.needs_format_2:
            self._env.require_format(2, f"The agent {name!r} waits, delegates or is a program")
        return agent


def _approves(request: NewTurn) -> bool:
    return any(isinstance(each, Approval) for each in request.input)


def _ends(request: NewTurn, conversation: Conversation) -> bool:
    """Whether the request would end what the conversation's head has left unfinished."""
    if conversation.phase == "running":
        return request.if_busy == "steer"
    return conversation.phase != "idle" and (request.if_busy != "queue" or _may_answer(request))


def _may_answer(request: NewTurn) -> bool:
    return any(isinstance(each, Approval | ToolResult) for each in request.input)
