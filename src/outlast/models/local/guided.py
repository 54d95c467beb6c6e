"""Gives tools to a small model, such as SmolLM2, whose chat template has no place for them.

Such a model fails at choosing, calling and answering in one go, but manages each by itself. So it
gets three narrow questions, and llama.cpp's grammars hold the first two answers to their form.
"""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import takewhile

from msgspec.structs import replace

from outlast.core.messages import (
    Message,
    ModelRequest,
    ModelSettings,
    NamedTool,
    OutputFormat,
    Prompt,
    Reply,
    Text,
    ToolResult,
    ToolSpec,
    prompt,
)
from outlast.core.parts import CallFragment, Finish, ModelError, Part, Usage
from outlast.models.openai_chat import OpenAIChat

_NO_TOOL = ToolSpec("chat", "Anything else: greetings, thanks and general questions.", {})
_SMALL_TALK = ("Thank you.", "How much is 3 times 5?")
# No example apologises or says "I": the model copies that, and then denies what a tool just did.
_REWORDINGS = (
    ("booking: 4, status: paid, starts: Monday", "Booking 4 is paid, and starts on Monday."),
    ("Sent 2 letters to Bob.", "Sent 2 letters to Bob."),
    ("Room 12 does not exist.", "Room 12 does not exist."),
    ("offer: 31, item: lamp, ends: May", "Offer 31 is for a lamp, and ends in May."),
)
_REWORD = "Rewrite as a sentence: "
_MAX_ARGUMENT_TOKENS = 512
_UNQUOTE = str.maketrans("", "", '{}"')


async def guided_stream(chat: OpenAIChat, request: ModelRequest) -> AsyncGenerator[Part, None]:
    if request.settings.temperature is None:
        request = replace(request, settings=replace(request.settings, temperature=0))
    results = list(takewhile(lambda m: isinstance(m, ToolResult), reversed(request.messages)))
    tool, spent = (None, Usage()) if results else await _choose(chat, request)
    if tool:
        yield CallFragment(0, tool.name)
        request = _ask_for_arguments(request, tool)
    elif results:
        request = _ask_to_reword(request, [r for r in results[::-1] if isinstance(r, ToolResult)])
    else:
        request = replace(request, messages=_prose(request), tools=())

    async with aclosing(chat.stream(request)) as parts:
        async for part in parts:
            match part:
                case Text(text) if tool:
                    yield CallFragment(0, arguments=text)
                case Finish("stop") if tool:
                    yield Finish("tool_calls")
                case Usage():
                    yield part + spent
                case _:
                    yield part


async def _choose(chat: OpenAIChat, request: ModelRequest) -> tuple[ToolSpec | None, Usage]:
    """Shows only the last message, since the model would copy an earlier choice."""
    choice, tools = request.settings.tool_choice, {tool.name: tool for tool in request.tools}
    if not tools or choice == "none" or request.prefill:
        return None, Usage()
    if isinstance(choice, NamedTool):
        return tools.get(choice.name), Usage()

    options = dict(tools)
    examples = [(tool.description or tool.name, tool.name) for tool in request.tools]
    if choice != "required":
        no_tool = _NO_TOOL.name
        while no_tool in tools:
            no_tool += "_"
        options[no_tool] = _NO_TOOL
        examples = [(text, no_tool) for text in _SMALL_TALK] + examples
    menu = "\n".join(f"- {_signature(name, tool)}" for name, tool in options.items())
    schema = {
        "type": "object",
        "properties": {"name": {"enum": list(options)}},
        "required": ["name"],
        "additionalProperties": False,
    }
    shown = _examples(*((text, json.dumps({"name": name})) for text, name in examples))
    question = ModelRequest(
        instructions=f"Choose the function that fits the user's message.\n{menu}",
        messages=(*shown, *_prose(request)[-1:]),
        settings=ModelSettings(temperature=0, output_format=OutputFormat(schema)),
    )
    parts = [part async for part in chat.stream(question)]
    if parts[-1:] != [Finish("stop")]:
        raise ModelError("stream_incomplete", "The model did not choose a tool.", transient=True)
    name = json.loads("".join(part.text for part in parts if isinstance(part, Text)))["name"]
    return tools.get(name), sum((part for part in parts if isinstance(part, Usage)), Usage())


def _ask_for_arguments(request: ModelRequest, tool: ToolSpec) -> ModelRequest:
    return ModelRequest(
        instructions=(
            "Write the JSON arguments of this function for the user's last message.\n"
            + _signature(tool.name, tool)
        ),
        messages=_prose(request)[-3:],
        settings=ModelSettings(
            temperature=0,
            max_output_tokens=request.settings.max_output_tokens or _MAX_ARGUMENT_TOKENS,
            output_format=OutputFormat(tool.parameters),
        ),
    )


def _ask_to_reword(request: ModelRequest, results: list[ToolResult]) -> ModelRequest:
    """Shown the question again, the model apologises that it has no way to find out."""
    facts = "\n".join(result.output.translate(_UNQUOTE) for result in results)
    shown = _examples(*((_REWORD + given, said) for given, said in _REWORDINGS))
    return replace(
        request,
        instructions="Say the same in plain sentences. Keep every fact, and add none.",
        messages=(*shown, prompt(_REWORD + facts)),
        tools=(),
    )


def _prose(request: ModelRequest) -> tuple[Message, ...]:
    """The conversation without its calls and results, which the template cannot show."""
    messages: list[Message] = []
    for message in request.messages:
        if isinstance(message, Prompt):
            messages.append(message)
        elif isinstance(message, Reply):
            texts = tuple(part for part in message.content if isinstance(part, Text))
            messages += [Reply(texts)] if texts else []
    return tuple(messages)


def _signature(name: str, tool: ToolSpec) -> str:
    return f"{name}({', '.join(tool.parameters.get('properties', ()))}): {tool.description}"


def _examples(*pairs: tuple[str, str]) -> list[Message]:
    return [m for asked, answer in pairs for m in (prompt(asked), Reply((Text(answer),)))]
