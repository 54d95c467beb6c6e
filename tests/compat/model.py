"""A scripted model that calls the tools that a message names, and then reports what it knows.

For "look_up, weather+refund" it calls `look_up`, and then the other two in one step. Like a real
model it goes by the history alone, so a client that loses a result makes it call again.
"""

import json

from outlast.testing import Call, Reasoning, Usage

ARGUMENTS = {"look_up": {"order": 17}, "refund": {"order": 17}, "weather": {"city": "Oslo"}}
USAGE = Usage(input_tokens=10, output_tokens=5)


def obedient(request):
    messages = request["messages"]
    asked_at = max(place for place, each in enumerate(messages) if each["role"] == "user")
    called = {
        call["function"]["name"]
        for each in messages[asked_at:]
        for call in each.get("tool_calls") or ()
    }
    for step in text_of(messages[asked_at]).split(", "):
        if names := [name for name in step.split("+") if name in ARGUMENTS.keys() - called]:
            calls = [Call(name, ARGUMENTS[name]) for name in names]
            return [Reasoning("This takes a tool."), *calls, USAGE]
    results = [text_of(each) for each in messages if each["role"] == "tool"]
    questions = sum(each["role"] == "user" for each in messages)
    if "response_format" in request:
        return [json.dumps({"results": results}), USAGE]
    return [f"Answer {questions}: ", ", ".join(results), USAGE]


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
