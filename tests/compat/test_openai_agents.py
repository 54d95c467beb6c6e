"""The OpenAI Agents SDK, with an Outlast agent in the place of its model."""

import pytest
from agents import (
    Agent,
    HostedMCPTool,
    OpenAIConversationsSession,
    OpenAIResponsesModel,
    Runner,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI
from pydantic import BaseModel

from outlast.testing import EndEarly

set_tracing_disabled(True)


class Report(BaseModel):
    results: list[str]


@function_tool
def weather(city: str) -> str:
    return "rain"


@pytest.fixture
async def client(shop):
    async with AsyncOpenAI(base_url=shop.url, api_key="unused") as client:
        yield client


@pytest.fixture
def agent(client):
    model = OpenAIResponsesModel("shop", client)
    return Agent("front", instructions="Be brief.", model=model, tools=[weather])


@pytest.fixture(params=["whole", "streamed"])
def run(request):
    async def streamed(*args, **options):
        result = Runner.run_streamed(*args, **options)
        async for _ in result.stream_events():
            pass
        return result

    return streamed if request.param == "streamed" else Runner.run


async def test_a_conversation_has_hosted_and_client_tools(shop, agent, run):
    first = await run(agent, "look_up, weather")
    assert first.final_output == "Answer 1: shipped, rain"

    history = [*first.to_input_list(), {"role": "user", "content": "And?"}]
    second = await run(agent.clone(output_type=Report), history)
    assert second.final_output.results == ["shipped", "rain"]
    assert shop.runs == ["look_up"]


@pytest.mark.parametrize("keeper", ["conversation", "previous_response", "session"])
async def test_the_host_can_keep_the_history(shop, client, agent, keeper):
    options = {
        "conversation": {"conversation_id": (await client.conversations.create()).id},
        "previous_response": {"auto_previous_response_id": True},
        "session": {"session": OpenAIConversationsSession(openai_client=client)},
    }[keeper]
    first = await Runner.run(agent, "look_up, weather", **options)
    if keeper == "previous_response":
        options = {"previous_response_id": first.last_response_id}
    second = await Runner.run(agent, "And?", **options)
    assert second.final_output == "Answer 2: shipped, rain"
    assert shop.runs == ["look_up"]


async def test_an_approval_is_an_interruption(shop, agent, run):
    agent.tools.append(HostedMCPTool({"type": "mcp", "server_label": "shop"}))
    asked = await run(agent, "refund")
    state = asked.to_state()
    (request,) = asked.interruptions
    assert (request.name, shop.runs) == ("refund", [])

    state.approve(request)
    assert (await run(agent, state)).final_output == "Answer 1: refunded"
    assert shop.runs == ["refund"]


async def test_superseded_text_is_not_in_the_answer_or_the_history(shop, agent, run):
    shop.script(["It is lo", EndEarly()], "It has shipped.")
    first = await run(agent, "Where is it?")
    assert first.final_output == "It has shipped."

    await run(agent, [*first.to_input_list(), {"role": "user", "content": "And?"}])
    assert "It is lo" not in str(shop.provider.requests[-1])
