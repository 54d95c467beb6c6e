"""The agent on Temporal: an activity for each model call and tool call, and a Workflow Stream.

It follows https://docs.temporal.io/develop/python/workflows/workflow-streams. This process is the
worker. The Temporal service is another, and is never killed.
"""

import asyncio
import contextlib
import os
import sys
from datetime import timedelta
from functools import partial

from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.contrib.workflow_streams import WorkflowStream, WorkflowStreamClient

with workflow.unsafe.imports_passed_through():
    import front
    import payment
    from sdk_loop import converse, stream_reply
    from temporalio.client import Client
    from temporalio.worker import Worker

TIMEOUTS = {
    "start_to_close_timeout": timedelta(minutes=5),
    "heartbeat_timeout": timedelta(seconds=10),  # how the service learns that a worker has died
}


@contextlib.asynccontextmanager
async def heartbeats():
    async def beat():
        while True:
            activity.heartbeat()
            await asyncio.sleep(1)

    beating = asyncio.create_task(beat())
    try:
        yield
    finally:
        beating.cancel()


@activity.defn
async def ask_model(messages: list[dict]) -> dict:
    stream = WorkflowStreamClient.from_within_activity(batch_interval=timedelta(milliseconds=200))

    async def publish(text):
        stream.topic("text", type=str).publish(text)

    async with heartbeats(), stream:
        if activity.info().attempt > 1:
            stream.topic("retry", type=int).publish(activity.info().attempt, force_flush=True)
        return await stream_reply(messages, publish)


@activity.defn
async def pay(tag: str) -> str:
    async with heartbeats():
        return await payment.pay(tag)


@workflow.defn
class Agent:
    def __init__(self):
        self.stream = WorkflowStream()

    @workflow.run
    async def run(self, text: str, tool_attempts: int) -> str:
        execute = partial(workflow.execute_activity, **TIMEOUTS)
        policy = RetryPolicy(maximum_attempts=tool_attempts)
        return await converse(
            text, partial(execute, ask_model), partial(execute, pay, retry_policy=policy)
        )


async def main():
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"])
    tool_attempts = 1 if "one-attempt" in sys.argv else 0  # 0, the default, is no limit

    async def start(run_id, text):
        arguments = [text, tool_attempts]
        await client.start_workflow(Agent.run, args=arguments, id=run_id, task_queue="bench")

    async def read(run_id, offset):
        async for item in WorkflowStreamClient.create(client, run_id).subscribe(from_offset=offset):
            yield front.RESET if item.topic == "retry" else item.data

    async def result(run_id):
        return await client.get_workflow_handle(run_id).result()

    async with Worker(client, task_queue="bench", workflows=[Agent], activities=[ask_model, pay]):
        await front.serve(start, read, result)


if __name__ == "__main__":
    asyncio.run(main())
