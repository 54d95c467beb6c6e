"""Azure's Responses server around a plain model-and-tool loop with no recovery of its own."""

import json
import sys

import chat
from azure.ai.agentserver import responses
from payment import pay


async def words(context):
    messages = [{"role": "user", "content": await context.get_input_text()}]
    while True:
        calls = []
        async for choices in chat.reads(messages):
            deltas = [choice["delta"] for choice in choices]
            calls += [call for delta in deltas for call in delta.get("tool_calls", [])]
            texts = [delta["content"] for delta in deltas if delta.get("content")]
            for text in ["".join(texts)] if texts and "merging" in sys.argv else texts:
                yield text
        if not calls:
            return
        messages.append({"role": "assistant", "tool_calls": calls})
        for call in calls:
            result = await pay(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


async def handle(request, context, cancellation_signal):
    return responses.TextResponse(context, request, text=words(context))


if __name__ == "__main__":
    stores = "files" in sys.argv
    app = responses.ResponsesAgentServerHost(
        options=responses.ResponsesServerOptions(resilient_background=stores),
        store=None if stores else responses.InMemoryResponseProvider(),
        configure_observability=None,
    )
    app.response_handler(handle)
    app.run("127.0.0.1", int(sys.argv[-1]))
