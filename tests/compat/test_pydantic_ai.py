"""Pydantic AI, with an Outlast agent in the place of its model."""

import pytest
from openai import AsyncOpenAI
from pydantic import BaseModel
from pydantic_ai import Agent, NativeOutput
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from outlast.testing import EndEarly


class Report(BaseModel):
    results: list[str]


def weather(city: str) -> str:
    return "rain"


@pytest.fixture
async def agent(shop):
    async with AsyncOpenAI(base_url=shop.url, api_key="unused") as client:
        model = OpenAIResponsesModel("shop", provider=OpenAIProvider(openai_client=client))
        yield Agent(model, instructions="Be brief.", tools=[weather])


async def watch(ctx, events):
    async for _ in events:
        pass


@pytest.mark.parametrize("handler", [None, watch], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("settings", "remembered"),
    [
        ({}, ["rain"]),
        ({"openai_send_reasoning_ids": True}, ["shipped", "rain"]),
        ({"openai_previous_response_id": "auto"}, ["shipped", "rain"]),
    ],
    ids=["plain", "item_ids", "previous_response"],
)
async def test_a_conversation_has_hosted_and_client_tools(
    shop, agent, handler, settings, remembered
):
    options = {"model_settings": settings, "event_stream_handler": handler}
    first = await agent.run("look_up, weather", **options)
    assert first.output == "Answer 1: shipped, rain"

    second = await agent.run(
        "And?", message_history=first.all_messages(), output_type=NativeOutput(Report), **options
    )
    assert second.output.results == remembered
    assert shop.runs == ["look_up"]


@pytest.mark.parametrize(("handler", "kept"), [(None, ""), (watch, "It is lo")])
async def test_superseded_text_is_kept_only_when_it_streams(shop, agent, handler, kept):
    shop.script(["It is lo", EndEarly()], "It has shipped.")
    result = await agent.run("Where is it?", event_stream_handler=handler)
    assert result.output == f"{kept}It has shipped."
