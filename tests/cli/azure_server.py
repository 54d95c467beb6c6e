"""Azure's Responses server, with a handler that tells a story up to a gate, or echoes."""

import asyncio
from pathlib import Path

from azure.ai.agentserver.responses import (
    ResponsesAgentServerHost,
    ResponsesServerOptions,
    TextResponse,
)


async def handle(request, context, cancellation_signal):
    message = await context.get_input_text()

    async def words():
        if message != "story":
            yield f"{message} after {len(await context.get_history())} items"
            return
        yield "Once upon"
        while not Path("gate").exists():
            if cancellation_signal.is_set():
                return
            await asyncio.sleep(0.02)
        yield " a time"

    return TextResponse(context, request, text=words())


if __name__ == "__main__":  # an import must not start it outside its private network
    options = ResponsesServerOptions(resilient_background=True)
    app = ResponsesAgentServerHost(options=options, configure_observability=None)
    app.response_handler(handle)
    app.run("127.0.0.1", 8088)
