"""The official Python SDK."""

import pytest
from openai import OpenAI, pydantic_function_tool
from pydantic import BaseModel

from outlast.testing import EndEarly, Error


class Weather(BaseModel):
    city: str


class Report(BaseModel):
    results: list[str]


WEATHER = pydantic_function_tool(Weather, name="weather")


@pytest.fixture
def client(shop):
    with OpenAI(base_url=shop.url, api_key="unused") as client:
        yield client


@pytest.fixture(params=["parse", "stream"])
def ask(request, client):
    def streamed(**fields):
        with client.responses.stream(model="shop", **fields) as stream:
            return stream.get_final_response()

    def parsed(**fields):
        return client.responses.parse(model="shop", **fields)

    return streamed if request.param == "stream" else parsed


def test_a_conversation_has_hosted_client_and_approved_tools(shop, ask):
    first = ask(input="look_up, weather", tools=[WEATHER])
    call = first.output[-1]
    assert call.parsed_arguments == Weather(city="Oslo")
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "rain"}
    second = ask(input=[result], tools=[WEATHER], previous_response_id=first.id)
    assert second.output_text == "Answer 1: shipped, rain"

    third = ask(input="refund", previous_response_id=second.id)
    assert shop.runs == ["look_up"]
    request = third.output[-1]
    yes = {"type": "mcp_approval_response", "approval_request_id": request.id, "approve": True}
    last = ask(input=[yes], previous_response_id=third.id, text_format=Report)
    assert last.output_parsed.results == ["shipped", "rain", "refunded"]
    assert shop.runs == ["look_up", "refund"]


def test_superseded_text_is_not_in_the_answer(shop, ask):
    shop.script(["It is lo", EndEarly()], "It has shipped.")
    response = ask(input="Where is it?")
    assert response.output_text == "It has shipped."
    assert response.output[0].outlast == {"superseded": True, "text": "It is lo"}


@pytest.mark.parametrize("broken", ['{"results": ["lo', '{"results": ["shi'])
def test_a_structured_answer_parses_after_it_broke_off(shop, ask, broken):
    shop.script([broken, EndEarly()], '{"results": ["shipped"]}')
    assert ask(input="Where is it?", text_format=Report).output_parsed.results == ["shipped"]


def test_a_stream_reads_through_a_failure_and_its_retry(shop, client):
    shop.script(['{"results": ["lo', Error(401)], '{"results": ["shipped"]}')
    with client.responses.stream(model="shop", input="Where is it?", text_format=Report) as stream:
        failed = list(stream)[-1].response
    assert failed.status == "failed"

    client.post(f"/responses/{failed.id}/retry", cast_to=object)
    with client.responses.stream(response_id=failed.id, text_format=Report) as stream:
        assert "response.failed" in [event.type for event in stream]
        assert stream.get_final_response().output_parsed.results == ["shipped"]
