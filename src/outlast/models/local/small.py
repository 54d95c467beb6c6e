"""Gives tools to small ChatML models, such as SmolLM2, whose own template drops them."""

from msgspec.structs import replace

from outlast.core.messages import Message, ModelRequest, Prompt, Reply, Text, ToolCall, ToolResult

TEMPLATE = r"""
{{- '<|im_start|>system\n' }}
{%- if messages[0].role == 'system' %}
    {{- messages[0].content }}
{%- else %}
    {{- 'You are a helpful assistant.' }}
{%- endif %}
{%- if tools %}
    {{- '\n\nYou can call these functions:\n<tools>\n' }}
    {%- for tool in tools %}
        {{- tool.function | tojson }}{{ '\n' }}
    {%- endfor %}
    {{- '</tools>\n\nTo call a function, answer in this form:\n<tool_call>\n' }}
    {{- '{"name": <function-name>, "arguments": <args-json-object>}\n</tool_call>' }}
{%- endif %}
{{- '<|im_end|>\n' }}
{%- for message in messages %}
    {%- if not (loop.first and message.role == 'system') %}
        {{- '<|im_start|>' + message.role + '\n' + (message.content or '') }}
        {%- for call in message.tool_calls or [] %}
            {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
            {{- call.function.arguments | tojson }}{{ '}\n</tool_call>' }}
        {%- endfor %}
        {{- '<|im_end|>\n' }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n' }}
{%- endif %}
"""
_AFTER_RESULTS = "The result: {}\n\nTell me this result in one or two sentences."


def lacks_tools(template: str) -> bool:
    return "<|im_start|>" in template and "tools" not in template


def simplified(request: ModelRequest) -> ModelRequest:
    """The request in the only form in which such a model answers from a tool's result.

    The result must be prose, and the tools must then be out of sight, or it calls them again.
    """
    messages: list[Message] = []
    results: list[str] = []
    for message in request.messages:
        if isinstance(message, ToolResult):
            results.append(message.output)
        elif isinstance(message, Prompt) or not _has_calls(message):
            results.clear()
            messages.append(message)
    tools = request.tools
    if results:
        tools = ()
        question = messages.pop().content if messages and isinstance(messages[-1], Prompt) else ()
        messages.append(Prompt((*question, Text(_AFTER_RESULTS.format("\n".join(results))))))
    settings = request.settings
    if settings.temperature is None:
        settings = replace(settings, temperature=0)
    return replace(request, messages=tuple(messages), tools=tools, settings=settings)


def _has_calls(reply: Reply) -> bool:
    return any(isinstance(part, ToolCall) for part in reply.content)
