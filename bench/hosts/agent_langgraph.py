"""The agent on LangGraph, the library: `create_agent`, a checkpointer and `durability="sync"`.

It follows https://docs.langchain.com/oss/python/langgraph/durable-execution. The library neither
stores a stream nor restarts a run, so `read` resumes a thread when its reader comes back.
"""

import asyncio
import json
import sys

import front
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from payment import pay


class CheckedChatOpenAI(ChatOpenAI):
    """Raises on arguments that are not JSON, which LangChain would complete and then use."""

    async def _astream(self, *arguments, **options):
        async for chunk in super()._astream(*arguments, **options):
            for call in chunk.message.tool_call_chunks:
                json.loads(call["args"])  # the scripted upstream sends each call in one chunk
            yield chunk


def thread(run_id):
    return {"configurable": {"thread_id": run_id}}


class Run:
    """One invocation of the graph. It goes on whether or not anyone reads it."""

    def __init__(self, graph, run_id, state, first_offset=0):
        self.texts, self.first_offset = [], first_offset
        stream = graph.astream(state, thread(run_id), stream_mode="messages", durability="sync")
        self.task = asyncio.create_task(self._collect(stream))

    async def _collect(self, stream):
        async for message, _ in stream:
            if isinstance(message, AIMessage) and message.text:
                self.texts.append(message.text)

    async def read(self, offset):
        position = offset - self.first_offset
        while position < len(self.texts) or not self.task.done():
            if position < len(self.texts):
                yield self.texts[position]
                position += 1
            else:
                await asyncio.sleep(0.01)


async def main():
    chat = CheckedChatOpenAI if "check-arguments" in sys.argv else ChatOpenAI
    # Against OpenAI's own address, requiring a finish reason is the default.
    model = chat(model="bench", require_finish_signal=True)
    async with AsyncSqliteSaver.from_conn_string("checkpoints.db") as saver:
        graph = create_agent(model, [pay], middleware=[ModelRetryMiddleware()], checkpointer=saver)
        runs = {}

        async def start(run_id, text):
            runs[run_id] = Run(graph, run_id, {"messages": [{"role": "user", "content": text}]})

        def read(run_id, offset):
            if run_id not in runs:  # no input means: go on from the last checkpoint
                runs[run_id] = Run(graph, run_id, None, first_offset=offset)
            return runs[run_id].read(offset)

        async def result(run_id):
            await runs[run_id].task
            return (await graph.aget_state(thread(run_id))).values["messages"][-1].text

        await front.serve(start, read, result)


if __name__ == "__main__":
    asyncio.run(main())
