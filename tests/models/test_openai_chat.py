"""Liberties that Chat Completions servers take. They break the SDK's types, which is the point."""

import asyncio

import pytest

from outlast.core.messages import ModelRequest, Reply, Text, Thought, ToolCall, ToolResult, prompt
from outlast.core.parts import CallFragment, Finish, Reasoning, ReasoningEnd, Usage
from outlast.models import OpenAIChat
from tests.models.dialects import CHAT, DONE
from tests.models.provider import HELLO, RESET, hear, sse


@pytest.fixture
def model(provider):
    return provider.model(OpenAIChat)


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def piece(index, call_id, name, arguments, **extra):
    function = {"name": name, "arguments": arguments}
    return delta(tool_calls=[{"index": index, "id": call_id, "function": function, **extra}])


ONE, TWO = [("f", '{"n":1}')], [("f", '{"n":1}'), ("f", '{"n":2}')]
SLOPPY = {
    "a new id on each fragment": ([(0, "a", "f", '{"n"'), (0, "b", None, ":1}")], ONE),
    "a new id and an empty name": ([(0, "a", "f", ""), (0, "b", "", '{"n":1}')], ONE),
    "the name on each fragment": ([(0, "a", "f", '{"n"'), (0, "a", "f", ":1}")], ONE),
    "a new id and the name again": ([(0, "a", "f", '{"n"'), (0, "b", "f", ":1}")], ONE),
    "the name last": ([(0, "a", None, '{"n":1}'), (0, None, "f", None)], ONE),
    "arguments as an object": ([(0, "a", "f", {"n": 1})], [("f", '{"n": 1}')]),
    "a nested object after the name again": (
        [(0, "a", "f", '{"n":'), (0, "a", "f", "{}}")],
        [("f", '{"n":{}}')],
    ),
    "no index": ([(None, "a", "f", '{"n":1}'), (None, "b", "f", '{"n":2}')], TWO),
    "no index and no id": ([(None, "", "f", '{"n":1}'), (None, "", "f", '{"n":2}')], TWO),
    "one index and one id": ([(0, "a", "f", '{"n":1}'), (0, "a", "f", '{"n":2}')], TWO),
    "interleaved by index": (
        [(3, "a", "f", '{"n"'), (7, "b", "f", '{"n"'), (3, None, None, ":1}"), (7, "", "", ":2}")],
        TWO,
    ),
    "interleaved by id": (
        [(0, "a", "f", '{"n"'), (0, "b", "f", '{"n"'), (0, "a", "", ":1}"), (0, "b", "", ":2}")],
        TWO,
    ),
}


@pytest.mark.parametrize(("pieces", "calls"), SLOPPY.values(), ids=SLOPPY)
async def test_sloppy_call_identity_is_sorted_out(provider, model, pieces, calls):
    provider.answer(sse(*(piece(*fields) for fields in pieces), DONE))
    assert (await hear(model)).calls == calls


@pytest.mark.parametrize("ending", [delta("stop"), delta("eos"), DONE])
async def test_either_half_of_the_ending_is_enough(provider, model, ending):
    provider.answer(sse(delta(content="Hi"), ending))
    assert await hear(model) == [Text("Hi"), Finish("stop")]


async def test_a_reset_after_the_finish_reason_loses_nothing(provider, model):
    reading = model.stream(HELLO)
    first = asyncio.ensure_future(anext(reading))
    provider.answer(sse(delta("stop", content="Hi")), lambda: first, RESET)
    assert [await first, *[part async for part in reading]] == [Text("Hi"), Finish("stop")]


async def test_a_connection_to_llama_cpp_is_not_used_again(provider, model):
    reading = model.stream(HELLO)
    first = asyncio.ensure_future(anext(reading))
    provider.answer(sse(delta(content="Hi")), lambda: first, DONE, headers={"server": "llama.cpp"})
    assert [await first, *[part async for part in reading]] == [Text("Hi"), Finish("stop")]
    await hear(model)
    assert provider.connections == 2


async def test_an_empty_finish_reason_is_none(provider, model):
    provider.answer(sse(delta("", content="Hi")))
    assert await hear(model) == [Text("Hi")]


async def test_a_later_stop_does_not_hide_a_cut(provider, model):
    provider.answer(sse(delta("length"), delta("stop"), DONE))
    assert await hear(model) == [Finish("length")]


@pytest.mark.parametrize(
    "event",
    [
        delta("error"),
        delta("abort"),
        {"choices": [{"error": {"code": 502, "message": "Upstream"}}]},
        {"object": "error", "message": "Engine died", "code": 500},
        {"error": "Model crashed"},
    ],
)
async def test_a_broken_off_answer_is_not_made_whole_by_done(provider, model, event):
    provider.answer(sse(delta(content="Hi"), event, DONE))
    heard = await hear(model)
    assert (heard, heard.error.transient) == ([Text("Hi")], True)


async def test_the_providers_timing_is_kept(provider, model):
    timings = {"prompt_ms": 10.2, "predicted_ms": 30.1}
    provider.answer(sse({"usage": {"prompt_tokens": 3}, "timings": timings}, DONE))
    assert (await hear(model))[0] == Usage(input_tokens=3, provider_ms=40)


async def test_content_may_be_a_refusal_or_a_list_of_blocks(provider, model):
    blocks = [{"type": "thinking", "thinking": [{"text": "Hm"}]}, {"type": "text", "text": "No"}]
    provider.answer(sse(delta(content=blocks), CHAT.chunk({"refusal": "pe"})))
    assert await hear(model) == [Reasoning("Hm"), Text("Nope")]


async def test_signatures_on_reasoning_and_on_calls_go_back_whole(provider, model):
    detail = {"type": "reasoning.text", "index": 0}
    extra = {"google": {"thought_signature": "SIG"}}
    provider.answer(
        sse(
            delta(reasoning="H", reasoning_details=[detail | {"text": "H"}]),
            delta(reasoning="m", reasoning_details=[detail | {"text": "m"}]),
            delta(reasoning_details=[detail | {"signature": "SEAL"}]),
            piece(0, "a", "f", "{}", extra_content=extra),
            DONE,
        )
    )
    heard = await hear(model)
    thought = Thought("Hm", heard.of(ReasoningEnd)[0].opaque)
    call = ToolCall("c", "f", "{}", heard.of(CallFragment)[0].opaque)
    messages = (prompt("Hi"), Reply((thought, call)), ToolResult("c", ""))
    await hear(model, ModelRequest(messages=messages))
    reply = provider.requests[-1].body["messages"][1]
    assert reply["reasoning"] == "Hm"
    assert reply["reasoning_details"] == [detail | {"text": "Hm", "signature": "SEAL"}]
    assert reply["tool_calls"][0]["extra_content"] == extra


def test_gemini_is_told_that_another_models_call_has_no_signature():
    request = ModelRequest(messages=(Reply((ToolCall("c", "f", "{}"),)), ToolResult("c", "")))
    for host, told in [("generativelanguage.googleapis.com", True), ("api.openai.com", False)]:
        body = OpenAIChat("m")._body(request, f"openai-chat:m@{host}")
        assert ("skip_thought_signature_validator" in str(body)) == told


async def test_the_word_null_is_no_finish_reason(provider, model):
    provider.answer(sse(delta("null", content="Hel")))
    assert await hear(model) == [Text("Hel")]


async def test_a_web_frameworks_error_in_mid_stream_is_no_success(provider, model):
    provider.answer(sse(delta(content="Hel"), {"detail": "Out of memory"}, DONE))
    heard = await hear(model)
    assert (heard.of(Finish), "Out of memory" in heard.error.message) == ([], True)
