"""Both players, given the same moves. The provider is read through the official SDK."""

import asyncio
from contextlib import contextmanager

import openai
import pytest

from outlast.core.messages import ModelRequest, ProviderWork, Text, prompt
from outlast.core.parts import CallFragment, ModelError
from outlast.testing import (
    Call,
    Drop,
    EndEarly,
    Error,
    Finish,
    Gate,
    Reasoning,
    ScriptedModel,
    ScriptedProvider,
    Stall,
    Usage,
    until,
    wait_until,
)

REQUEST = ModelRequest(messages=(prompt("Hi"),))


async def parts(model):
    return [part async for part in model.stream(REQUEST)]


@contextmanager
def served(script):
    with (
        ScriptedProvider(script) as provider,
        openai.OpenAI(base_url=provider.url, api_key="unused", max_retries=0) as client,
    ):
        messages = [{"role": "user", "content": "Hi"}]
        yield (
            provider,
            lambda: client.chat.completions.create(model="m", messages=messages, stream=True),
        )


async def test_the_model_spells_out_shorthand_and_finishes_each_answer():
    search = ProviderWork("1", "search")
    model = ScriptedModel(
        [
            "Hello",
            [search, Call("a", {"order": 17}), Call("b", {"order": 17}).cut(), Call("c", "")],
            ["Hel", Finish("length")],
            ["Hel", EndEarly()],
        ]
    )
    assert await parts(model) == [Text("Hello"), Finish("stop")]
    assert await parts(model) == [
        search,
        CallFragment(0, "a", '{"order": 17}'),
        CallFragment(1, "b", '{"orde'),
        CallFragment(2, "c", ""),
        Finish("tool_calls"),
    ]
    assert await parts(model) == [Text("Hel"), Finish("length")]
    assert await parts(model) == [Text("Hel")]
    assert (model.requests, model.hangups) == ([REQUEST] * 4, [])


@pytest.mark.parametrize(
    ("move", "transient", "retry_after_s"),
    [
        (Drop(), True, None),
        (Error(429, retry_after_s=3), True, 3),
        (Error(503), True, None),
        (Error(401), False, None),
    ],
)
async def test_the_model_raises_what_an_adapter_would(move, transient, retry_after_s):
    with pytest.raises(ModelError) as raised:
        await parts(ScriptedModel([move]))
    assert (raised.value.transient, raised.value.retry_after_s) == (transient, retry_after_s)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ([], "no answer for model call 1: it holds 0"),
        ([["a", 7]], "7 is not a move"),
        ([[Drop(), "a"]], "ends the answer"),
        (lambda request: 1 / 0, "ZeroDivisionError"),
    ],
)
async def test_a_faulty_script_is_a_refusal_that_says_why(script, message):
    with pytest.raises(ModelError, match=message) as raised:
        await parts(ScriptedModel(script))
    assert not raised.value.transient
    with served(script) as (_, ask), pytest.raises(openai.BadRequestError, match=message):
        ask()


def test_a_bare_string_is_not_taken_for_a_script_of_letters():
    with pytest.raises(TypeError, match=r"Try \['Hello'\]"):
        ScriptedModel("Hello")


async def test_a_gate_still_opens_after_one_stream_gave_up_at_it():
    gate = Gate()
    model = ScriptedModel(lambda request: [gate, request.messages[0].content[0].text])
    first = asyncio.create_task(parts(model))
    await gate.until_reached()
    first.cancel()
    second = asyncio.create_task(parts(model))
    await until(lambda: model.hangups == [0] and len(model.requests) == 2)
    assert not second.done()
    await asyncio.to_thread(gate.open)
    assert await second == [Text("Hi"), Finish()]


def test_the_provider_streams_what_the_sdk_expects():
    answer = [Reasoning("Hm"), "Hi", Call("refund", {"order": 17}), Usage(9, 4, cached_tokens=2)]
    with served([answer]) as (provider, ask):
        reasoning, text, call, finish, usage = ask()
    assert reasoning.choices[0].delta.reasoning_content == "Hm"
    assert text.choices[0].delta.content == "Hi"
    function = call.choices[0].delta.tool_calls[0].function
    assert (function.name, function.arguments) == ("refund", '{"order": 17}')
    assert finish.choices[0].finish_reason == "tool_calls"
    assert (usage.usage.total_tokens, usage.usage.prompt_tokens_details.cached_tokens) == (13, 2)
    assert provider.requests[0]["messages"] == [{"role": "user", "content": "Hi"}]
    assert provider.hangups == []


def test_the_provider_breaks_in_each_scripted_way():
    script = [
        Error(429, retry_after_s=2),
        ["a", Error(503, "Overloaded")],
        Error(503, "Overloaded", in_stream=True),
        ["a", EndEarly()],
        ["a", Drop()],
        Drop(),
    ]
    with served(script) as (provider, ask):
        with pytest.raises(openai.RateLimitError) as raised:
            ask()
        assert raised.value.response.headers["retry-after"] == "2"
        for stream in ask(), ask():
            with pytest.raises(openai.APIError, match="Overloaded"):
                list(stream)
        assert [chunk.choices[0].finish_reason for chunk in ask()] == [None]
        stream = ask()
        assert next(stream).choices[0].delta.content == "a"
        with pytest.raises(openai.APIConnectionError):
            next(stream)
        with pytest.raises(openai.APIConnectionError):
            ask()
    assert provider.hangups == []


def test_the_provider_waits_at_a_gate_and_notices_a_client_leaving():
    gate = Gate()
    with served([["a", gate, "b", Stall()]]) as (provider, ask):
        stream = ask()
        gate.wait_until_reached()
        gate.open()
        assert [next(stream).choices[0].delta.content for _ in "ab"] == ["a", "b"]
        assert provider.hangups == []
        stream.close()
        assert wait_until(lambda: provider.hangups) == [0]


def test_the_provider_closes_while_an_answer_is_stalled():
    with ScriptedProvider([["a", Stall()]]) as provider:
        client = openai.OpenAI(base_url=provider.url, api_key="unused")
        stream = client.chat.completions.create(model="m", messages=[], stream=True)
    with client, pytest.raises(openai.APIConnectionError):
        list(stream)


async def test_waiting_returns_the_first_true_result_or_says_what_never_came():
    async def seven():
        return 7

    results = iter([None, 0, 7])
    assert wait_until(lambda: next(results)) == await until(seven) == 7
    with pytest.raises(TimeoutError, match="for the refund"):
        wait_until(lambda: False, "the refund", timeout_s=0)
    with pytest.raises(TimeoutError, match="for the refund"):
        await until(lambda: False, "the refund", timeout_s=0)
    with pytest.raises(TypeError, match="await until"):
        wait_until(seven)
