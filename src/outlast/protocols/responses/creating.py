"""A create request as a new turn."""

from outlast.core.events import Options
from outlast.core.messages import Input, ModelSettings, NamedTool, OutputFormat, ToolSpec, prompt
from outlast.protocols.endpoints import Exchange
from outlast.protocols.errors import invalid, unsupported
from outlast.protocols.responses import inputs, shapes
from outlast.protocols.responses.recall import Recall
from outlast.protocols.responses.shapes import CreateResponse
from outlast.protocols.responses.snapshot import PROTOCOL
from outlast.runtime import Identity, NewTurn

_REMEMBERED = (
    "background",
    "previous_response_id",
    "user",
    "safety_identifier",
    "prompt_cache_key",
)


async def new_turn(exchange: Exchange, body: CreateResponse, identity: Identity) -> NewTurn:
    _check_combinations(body)
    named = body.conversation
    conversation_id = named.id if isinstance(named, shapes.ConversationRef) else named
    previous = body.previous_response_id
    if isinstance(body.input, str):
        given: tuple[Input, ...] = (prompt(body.input),)
    else:
        recall = Recall(exchange.runtime, exchange.caller)
        items = await recall.resolve(body.input)
        if not (conversation_id or previous):
            previous, items = inputs.continuation(items)
        if not (conversation_id or previous):
            items = await recall.restore_hosted_calls(items)
        # A conversation's items stay apart, so that each can be deleted by itself.
        given = inputs.to_input(items, "input", merge=conversation_id is None)
    if not (given or conversation_id or previous):
        raise invalid("input", "'input' is empty, and there is no earlier turn. Send a message.")
    return NewTurn(
        caller=exchange.caller,
        input=given,
        agent=body.model,
        options=_options(body),
        conversation_id=conversation_id,
        previous_turn_id=previous,
        if_busy=body.if_busy,
        identity=identity,
    )


def _check_combinations(body: CreateResponse) -> None:
    if body.conversation and body.previous_response_id:
        raise invalid("conversation", "Give 'conversation' or 'previous_response_id', not both.")
    if body.background and not body.store:
        raise invalid("store", "A background turn is read later, so it needs 'store' to be true.")
    if len({tool.name for tool in body.functions}) < len(body.functions):
        raise invalid("tools", "Two tools have the same name. Rename one.")
    if body.stream_options and body.stream_options.include_obfuscation:
        raise unsupported("stream_options.include_obfuscation", "Leave it out.")


def _options(body: CreateResponse) -> Options:
    remembered = {name: value for name in _REMEMBERED if (value := getattr(body, name))}
    no_parameters = {"type": "object", "properties": {}}
    return Options(
        instructions=body.instructions,
        settings=_settings(body),
        client_tools=tuple(
            ToolSpec(
                tool.name, tool.description or "", tool.parameters or no_parameters, tool.strict
            )
            for tool in body.functions
        ),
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
