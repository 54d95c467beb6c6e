"""The agent that DBOS and Temporal both run, on the `openai` SDK as in their docs' examples."""

import json
import sys

from openai import AsyncOpenAI

ARGUMENTS = {"type": "object", "properties": {"tag": {"type": "string"}}, "required": ["tag"]}
TOOLS = [{"type": "function", "function": {"name": "pay", "parameters": ARGUMENTS}}]


async def converse(text, ask_model, pay):
    """The workflow. Each engine passes its durable form of the model call and of the tool."""
    messages = [{"role": "user", "content": text}]
    while True:
        reply = await ask_model(messages)
        if not reply["tool_calls"]:
            return reply["content"]
        messages.append(reply)
        for call in reply["tool_calls"]:
            result = await pay(json.loads(call["function"]["arguments"])["tag"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


async def stream_reply(messages, publish):
    """One model call. The engine retries it if it raises, so the SDK's own retries are off."""
    content, calls, finish_reason = "", [], None
    async with AsyncOpenAI(max_retries=0) as client:
        async for chunk in await client.chat.completions.create(
            model="bench", messages=messages, tools=TOOLS, stream=True
        ):
            (choice,) = chunk.choices
            finish_reason = choice.finish_reason
            # The scripted upstream sends each call in one chunk.
            calls += [call.model_dump(exclude={"index"}) for call in choice.delta.tool_calls or []]
            if choice.delta.content:
                content += choice.delta.content
                await publish(choice.delta.content)
    if "check-finish" in sys.argv and not finish_reason:
        raise ConnectionError("The stream ended with no finish reason.")
    for call in calls:
        # Raising here gets the model asked again. Raising in the workflow would not.
        json.loads(call["function"]["arguments"])
    return {"role": "assistant", "content": content, "tool_calls": calls}
