"""Creating, reading, cancelling and deleting turns, mostly through the official SDK."""

import openai
import pydantic
import pytest

from outlast.core.messages import (
    File,
    Image,
    ModelSettings,
    NamedTool,
    OutputFormat,
    ProviderWork,
    Text,
    prompt,
)
from outlast.testing import Call, Drop, Error, Finish, Gate, Reasoning, Usage
from tests.responses.streams import answer, follow

LOOK_UP = Call("look_up", {"order": 17})


async def test_a_turn_with_reasoning_and_a_tool_is_one_response(serve):
    usage = Usage(30, 5, cached_tokens=10, provider_ms=7)
    api = await serve([[Reasoning("Look."), LOOK_UP, usage], ["It has", " shipped.", usage]])
    response = await api.sdk.responses.create(input="Where is 17?", metadata={"ticket": "9"})
    thought, call, _ = response.output
    assert (response.status, response.output_text) == ("completed", "It has shipped.")
    assert (response.model, response.metadata) == ("shop", {"ticket": "9"})
    assert thought.summary[0].text == "Look."
    assert (call.type, call.server_label, call.output) == (
        "mcp_call",
        "shop",
        "Order 17 has shipped.",
    )
    assert (response.usage.total_tokens, response.outlast["provider_ms"]) == (70, 14)
    assert await api.sdk.responses.retrieve(response.id) == response
    assert (
        follow(await api.events(response.id))
        == (await api.get(f"/responses/{response.id}"))["output"]
    )


async def test_a_tools_error_and_the_providers_own_work_are_standard_items(serve):
    search = [ProviderWork("w", "web_search"), ProviderWork("w", "web_search", "{}", "3 hits")]
    api = await serve([[*search, Call("look_up", {"order": 404})], "Sorry."])
    work, call, _ = (await api.sdk.responses.create(input="Hi")).output
    assert (work.server_label, work.name, work.output) == ("(provider)", "web_search", "3 hits")
    assert (call.status, call.error.content) == ("failed", "No such order.")


async def test_a_stream_is_live_and_can_be_picked_up_after_any_event(serve):
    gate = Gate()
    api = await serve([["One", gate, " two"]])
    seen = []
    async with await api.sdk.responses.create(input="Hi", stream=True) as stream:
        async for event in stream:
            seen.append(event)
            if event.type == "response.output_text.delta":
                break
    await api.idle()
    turn_id, cursor = seen[0].response.id, seen[-1].sequence_number
    rest = await api.sdk.responses.retrieve(turn_id, stream=True, starting_after=cursor)
    gate.open()
    seen += [event async for event in rest]
    assert [event.to_dict() for event in seen] == await api.events(turn_id)
    assert seen[-1].response.output_text == "One two"


async def test_abandoned_text_leaves_the_answer_and_the_wait_is_announced(serve):
    api = await serve([["Tuesday", Error(429, retry_after_s=0)], "Monday"])
    async with api.sdk.responses.stream(model="shop", input="When?") as stream:
        snapshots = [e.response async for e in stream if e.type == "response.in_progress"]
        response = await stream.get_final_response()
    assert response.output_text == "Monday"
    assert response.output[0].outlast == {"superseded": True, "text": "Tuesday"}
    waits = [each.outlast["waiting"] for each in snapshots if each.outlast["waiting"]]
    assert [wait["code"] for wait in waits] == ["rate_limit_exceeded"]
    assert [error["code"] for error in response.outlast["errors"]] == ["rate_limit_exceeded"]


class Order(pydantic.BaseModel):
    number: int


@pytest.mark.parametrize(
    "second",
    [['{ "number": 17}'], [Reasoning("Again."), '{"number": 17}']],
    ids=["departs", "continues"],
)
async def test_a_structured_answer_parses_although_its_first_try_broke_off(serve, second):
    api = await serve([['{"num', Drop()], second])
    async with api.sdk.responses.stream(model="shop", input="Hi", text_format=Order) as stream:
        assert (await stream.get_final_response()).output_parsed == Order(number=17)


async def test_settings_reach_the_model_and_are_echoed(serve):
    api = await serve(["{}"], instructions="Be brief.")
    asked = {
        "instructions": "In French.",
        "temperature": 0.0,
        "top_p": 0.5,
        "max_output_tokens": 99,
        "parallel_tool_calls": False,
        "tool_choice": {"type": "function", "name": "look_up"},
        "reasoning": {"effort": "low", "summary": "auto"},
        "text": {"format": {"type": "json_object"}, "verbosity": "low"},
        "prompt_cache_key": "k",
    }
    response = (await api.sdk.responses.create(input="Hi", **asked)).to_dict()
    assert {name: response[name] for name in asked} == asked
    (request,) = api.model.requests
    assert request.instructions == "Be brief.\n\nIn French."
    assert request.settings == ModelSettings(
        temperature=0,
        top_p=0.5,
        max_output_tokens=99,
        parallel_tool_calls=False,
        tool_choice=NamedTool("look_up"),
        reasoning_effort="low",
        reasoning_summary="auto",
        verbosity="low",
        output_format=OutputFormat(),
    )


async def test_images_and_files_are_passed_on_and_listed(serve):
    api = await serve(["A cat."])
    content = [
        {"type": "input_text", "text": "Look"},
        {"type": "input_image", "image_url": "https://example.invalid/cat.png", "detail": "low"},
        {
            "type": "input_file",
            "file_data": "data:application/pdf;base64,AA==",
            "filename": "a.pdf",
        },
    ]
    bare = {"type": "input_file", "file_data": "AA==", "filename": "b.txt"}
    response = await api.sdk.responses.create(input=[{"role": "user", "content": [*content, bare]}])
    assert api.model.requests[0].messages[0].content == (
        Text("Look"),
        Image("https://example.invalid/cat.png", detail="low"),
        File("data:application/pdf;base64,AA==", filename="a.pdf"),
        File("data:text/plain;base64,AA==", filename="b.txt"),
    )
    (listed,) = (await api.sdk.responses.input_items.list(response.id)).data
    assert [part.to_dict(exclude_none=True) for part in listed.content[:3]] == content


@pytest.mark.parametrize(
    ("script", "extra", "reason", "exact"),
    [
        ([["Cut", Finish("length")]], {}, "max_output_tokens", "max_output_tokens"),
        ([[LOOK_UP, Usage(90, 20)]], {"token_budget": 100}, "max_output_tokens", "token_budget"),
        ([LOOK_UP, LOOK_UP], {}, "max_messages", "max_steps"),
    ],
)
async def test_an_incomplete_turn_has_a_standard_reason_and_the_exact_one(
    serve, script, extra, reason, exact
):
    api = await serve(script, limits={"max_steps": 2})
    response = await api.sdk.responses.create(input="Hi", extra_body=extra)
    assert (response.status, response.incomplete_details.reason) == ("incomplete", reason)
    assert response.outlast["incomplete_reason"] == exact


async def test_cancel_answers_with_the_ended_turn_and_can_be_repeated(serve):
    gate = Gate()
    api = await serve([["Half", gate]])
    started = await api.sdk.responses.create(input="Hi", background=True)
    assert started.background
    assert started.status in ("queued", "in_progress")
    await gate.until_reached()
    cancelled = await api.sdk.responses.cancel(started.id)
    assert (cancelled.status, cancelled.output_text) == ("cancelled", "Half")
    assert cancelled.outlast["stopped_by"] == "local"
    assert await api.sdk.responses.cancel(started.id) == cancelled
    events = await api.events(started.id)
    assert (events[-1]["type"], answer(follow(events))) == ("response.incomplete", "Half")


async def test_a_busy_conversation_rejects_queues_or_is_steered(serve):
    gate = Gate()
    api = await serve([["Half", gate], "Steered.", "Queued."])
    first = await api.sdk.responses.create(input="One", background=True)
    await gate.until_reached()
    more = {"input": "More", "conversation": first.conversation.id, "background": True}
    refused = await api.post("/responses", more)
    assert refused.refusal == (409, "conversation_locked", None)
    assert refused.headers["x-should-retry"] == "false"
    queued = (await api.post("/responses", more | {"if_busy": "queue"})).json
    assert queued["status"] == "queued"
    steering = (await api.post("/responses", more | {"if_busy": "steer"})).json
    assert (await api.ended(first.id))["incomplete_details"] == {"reason": "steered"}
    assert answer((await api.ended(steering["id"]))["output"]) == "Steered."
    assert answer((await api.ended(queued["id"]))["output"]) == "Queued."


async def test_the_latest_response_continues_its_conversation_and_an_earlier_one_branches(serve):
    api = await serve(["A", "B", "C"])
    first = await api.sdk.responses.create(input="1")
    second = await api.sdk.responses.create(input="2", previous_response_id=first.id)
    branch = await api.sdk.responses.create(input="3", previous_response_id=first.id)
    assert first.conversation == second.conversation != branch.conversation
    assert branch.previous_response_id == first.id
    assert api.model.requests[2].messages[::2] == (prompt("1"), prompt("3"))


async def test_responses_are_listed_in_pages_and_by_filter(serve):
    api = await serve(["A", "B", Error(401)])
    a, b, c = [await api.sdk.responses.create(input="Hi") for _ in range(3)]

    async def listed(query):
        page = await api.get(f"/responses?{query}")
        return [each["id"] for each in page["data"]], page["has_more"]

    assert await listed("limit=2") == ([c.id, b.id], True)
    assert await listed(f"limit=2&after={b.id}") == ([a.id], False)
    assert await listed("order=asc&limit=3") == ([a.id, b.id, c.id], False)
    assert await listed("status=failed") == ([c.id], False)
    assert await listed(f"conversation={b.conversation.id}") == ([b.id], False)


async def test_a_deleted_turn_is_gone(serve):
    api = await serve(["A"])
    response = await api.sdk.responses.create(input="Hi")
    await api.sdk.responses.delete(response.id)
    with pytest.raises(openai.NotFoundError):
        await api.sdk.responses.retrieve(response.id)
    with pytest.raises(openai.NotFoundError):
        await api.sdk.responses.retrieve(response.id, stream=True)


async def test_agents_are_listed_as_models(serve):
    api = await serve([])
    assert [model.id async for model in api.sdk.models.list()] == ["shop"]
    assert (await api.sdk.models.retrieve("shop")).object == "model"
    unknown = await api.post("/responses", {"model": "gpt", "input": "Hi"})
    assert unknown.refusal == (404, "model_not_found", "model")


async def test_forcing_a_tool_call_takes_the_override_permission(serve):
    api = await serve(["Ok."])
    for choice in ("required", {"type": "function", "name": "charge"}):
        forced = await api.post("/responses", {"input": "Hi", "tool_choice": choice}, key="ada")
        assert forced.refusal == (403, "permission_denied", None)
    free = await api.post("/responses", {"input": "Hi", "tool_choice": "auto"}, key="ada")
    assert free.json["status"] == "completed"
