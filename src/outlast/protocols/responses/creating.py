"""A create request as a new turn."""

import contextlib

import msgspec
from msgspec.structs import replace

from outlast.core import ids
from outlast.core.events import Options
from outlast.core.messages import Input, ModelSettings, NamedTool, OutputFormat, prompt
from outlast.core.refusals import Refusal
from outlast.protocols.bodies import checked
from outlast.protocols.endpoints import Exchange
from outlast.protocols.errors import invalid
from outlast.protocols.responses import inputs, shapes, tools
from outlast.protocols.responses.named import SAID, Placement, named_by
from outlast.protocols.responses.recall import Recall
from outlast.protocols.responses.shapes import CreateResponse, WholeItem
from outlast.protocols.responses.snapshot import PROTOCOL
from outlast.runtime import NewTurn

_REMEMBERED = (
    "background",
    "previous_response_id",
    "user",
    "safety_identifier",
    "prompt_cache_key",
)


async def create_turn(exchange: Exchange) -> tuple[str, CreateResponse]:
    """The turn's id, and the request as it was carried out."""
    said = await exchange.json()
    typed = tools.with_tool_types(inputs.with_item_types(said, "input", exchange.allowance))
    body = checked(typed, CreateResponse)
    _check_combinations(body)
    body = _with_referenced_agent(exchange, body)
    named = named_by(exchange, body)
    await exchange.give_way()
    names = [named.name] if named else []
    rest = exchange.identity(PROTOCOL, said | {"input": _count(body)}, *names).digest
    identity = replace(exchange.identity(PROTOCOL, said, *names), beside_input=rest)
    await exchange.give_way()

    recall = Recall(exchange)
    items = [] if isinstance(body.input, str) else await recall.resolve(body.input)
    place = await named.place(body, items) if named else _placement(body, items)
    if place.aside:
        body = replace(body, store=False, background=False, tool_choice="none")
    given = await _input(recall, body, place)
    await exchange.give_way()
    accepted = await exchange.runtime.create(
        NewTurn(
            caller=exchange.caller,
            input=given,
            agent=body.model,
            options=_options(body, place),
            conversation_id=place.conversation_id,
            opens=place.opens,
            previous_turn_id=place.previous_turn_id,
            # A front end's Stop only disconnects, and its next message must not be refused.
            if_busy=body.if_busy or ("steer" if named else "reject"),
            identity=identity,
        )
    )
    if named:
        await named.settle(place, accepted.turn_id)
    if not (place.continues or place.aside) and (call_id := inputs.passed_request(items)):
        await _withdraw(exchange, call_id)
    return accepted.turn_id, body


def _with_referenced_agent(exchange: Exchange, body: CreateResponse) -> CreateResponse:
    """A `model` that names an agent wins, since Foundry gives a whole host one name."""
    if body.agent_reference is None:
        return body
    agents, name = exchange.runtime.env.agents_for(exchange.caller), body.agent_reference.name
    return replace(body, model=name) if name in agents and body.model not in agents else body


def _count(body: CreateResponse) -> int:
    return 1 if isinstance(body.input, str) else len(body.input)


async def _withdraw(exchange: Exchange, call_id: str) -> None:
    """A stateless client's message starts a conversation, so the one that asked still waits."""
    if asker := await exchange.runtime.env.store.turn(ids.turn_of(call_id) or ""):
        with contextlib.suppress(Refusal):  # it is gone, or not this caller's to close
            await exchange.runtime.withdraw(exchange.caller, asker.conversation_id, call_id)


def _placement(body: CreateResponse, items: list[WholeItem]) -> Placement:
    given, previous = body.conversation, body.previous_response_id
    conversation_id = given.id if isinstance(given, shapes.ConversationRef) else given
    if not (conversation_id or previous):
        previous, items = inputs.continuation(items)
    return Placement(items=items, conversation_id=conversation_id, previous_turn_id=previous)


async def _input(recall: Recall, body: CreateResponse, place: Placement) -> tuple[Input, ...]:
    if isinstance(body.input, str):
        return (prompt(body.input),)
    items = place.items if place.continues else await recall.restore_hosted_calls(place.items)
    # A conversation's items stay apart, so that each can be deleted by itself.
    given = await recall.to_input(items, "input", merge=body.conversation is None)
    if not (given or place.continues):
        raise invalid("input", "'input' is empty, and there is no earlier turn. Send a message.")
    return given


def _check_combinations(body: CreateResponse) -> None:
    if body.conversation and body.previous_response_id:
        raise invalid("conversation", "Give 'conversation' or 'previous_response_id', not both.")
    if body.background and not body.store:
        raise invalid("store", "A background turn is read later, so it needs 'store' to be true.")


def _options(body: CreateResponse, place: Placement) -> Options:
    declared = tools.declared(body)
    noted = {name: getattr(body, name) for name in _REMEMBERED} | {
        "agent_reference": msgspec.to_builtins(body.agent_reference),
        "namespaced": declared.namespaced,
        "unavailable_tools": declared.unavailable,
        SAID: place.said,
    }
    remembered = {name: value for name, value in noted.items() if value}
    return Options(
        instructions=body.instructions,
        settings=_settings(body),
        client_tools=tuple(declared.functions.values()),
        max_tokens=body.token_budget,
        store=body.store,
        trim=body.truncation == "auto",
        metadata=body.metadata,
        protocol={PROTOCOL: remembered} if remembered else {},
    )


def _settings(body: CreateResponse) -> ModelSettings:
    text = body.text or shapes.TextSettings()
    reasoning = body.reasoning or shapes.ReasoningSettings()
    choice = body.tool_choice
    return ModelSettings(
        temperature=body.temperature,
        top_p=body.top_p,
        presence_penalty=body.presence_penalty,
        frequency_penalty=body.frequency_penalty,
        max_output_tokens=body.max_output_tokens,
        reasoning_effort=reasoning.effort,
        reasoning_summary=reasoning.summary,
        verbosity=text.verbosity,
        tool_choice=NamedTool(choice.name) if isinstance(choice, shapes.ToolChoice) else choice,
        parallel_tool_calls=body.parallel_tool_calls,
        output_format=_output_format(text),
    )


def _output_format(text: shapes.TextSettings) -> OutputFormat | None:
    match text.format:
        case shapes.JsonSchemaFormat(schema, name, description, strict):
            return OutputFormat(schema, name, description, strict)
        case shapes.JsonObjectFormat():
            return OutputFormat()
    return None
