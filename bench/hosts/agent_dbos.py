"""The agent on DBOS: a step for each model call and tool call, and a durable stream for the text.

It follows https://docs.dbos.dev/ai/streaming. `DBOS.launch` recovers unfinished workflows.
"""

import asyncio
from functools import partial

import front
import payment
from dbos import DBOS, SetWorkflowID
from sdk_loop import converse, stream_reply


@DBOS.step(retries_allowed=True)
async def ask_model(messages):
    return await stream_reply(messages, partial(DBOS.write_stream_async, "text"))


@DBOS.step()  # never retried after an error, but run again after a crash
async def pay(tag):
    return await payment.pay(tag)


@DBOS.workflow()
async def agent(text):
    return await converse(text, ask_model, pay)


async def start(run_id, text):
    with SetWorkflowID(run_id):
        await DBOS.start_workflow_async(agent, text)


def read(run_id, offset):
    return DBOS.read_stream_async(run_id, "text", offset=offset)


async def result(run_id):
    return await (await DBOS.retrieve_workflow_async(run_id)).get_result()


async def main():
    DBOS(config={"name": "bench", "system_database_url": "sqlite:///dbos.db", "enable_otlp": False})
    DBOS.launch()
    await front.serve(start, read, result)


if __name__ == "__main__":
    asyncio.run(main())
