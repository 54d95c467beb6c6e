"""Tools that the provider runs, and what else is particular to Responses and Messages."""

import pytest
from msgspec.structs import replace

from outlast.core.messages import (
    ModelSettings,
    ProviderWork,
    Reply,
    Text,
    Thought,
    ToolCall,
    ToolResult,
    prompt,
)
from outlast.core.parts import Finish, ReasoningEnd
from outlast.models import Anthropic, OpenAIResponses
from tests.models.dialects import MESSAGES, RESPONSES
from tests.models.provider import HELLO, hear, sse
from tests.models.test_requests import asking, sent

SEARCH = MESSAGES.call(0, "srv_1", "web_search", '{"query"', ': "x"}', kind="server_tool_use")
PAGE = {"type": "web_search_result", "url": "https://example.com", "title": "X"}
FOUND = {
    "type": "web_search_tool_result",
    "tool_use_id": "srv_1",
    "content": [PAGE | {"encrypted_content": "SEAL"}],
}


async def claude_says(provider, *events, reason="stop", request=HELLO):
    provider.answer(sse(*MESSAGES.start(), *events, *MESSAGES.end(reason)))
    heard = await hear(provider.model(Anthropic), request)
    provider.answer()
    return heard


async def outline(provider, *messages):
    body = await sent(provider, MESSAGES, asking(*messages))
    return [(m["role"], *(block["type"] for block in m["content"])) for m in body["messages"]]


async def test_a_server_tool_is_shown_at_once_and_goes_back_with_its_result(provider):
    started, done = (await claude_says(provider, *SEARCH, *MESSAGES.block(FOUND))).of(ProviderWork)
    assert started == ProviderWork("srv_1", "web_search")
    assert done.arguments == '{"query": "x"}'
    assert "example.com" in done.output
    assert "SEAL" not in done.output

    tool = {"type": "web_search_20250305", "name": "web_search"}
    request = asking(prompt("Hi"), Reply((done, Text("Found"))), prompt("More"))
    body = await sent(provider, MESSAGES, request, provider_tools=[tool])
    call, result, _ = body["messages"][1]["content"]
    assert (call["input"], result, body["tools"]) == ({"query": "x"}, FOUND, [tool])


async def test_a_paused_server_tool_resumes_or_is_dropped(provider):
    heard = await claude_says(provider, *SEARCH, reason="pause_turn")
    assert heard[-1] == Finish("pause")
    hi, call = prompt("Hi"), heard.of(ProviderWork)[-1]
    paused = Reply((call,))
    resumed = Reply(((await claude_says(provider, *MESSAGES.block(FOUND))).of(ProviderWork)[-1],))

    assert await outline(provider, hi, paused) == [
        ("user", "text"),
        ("assistant", "server_tool_use"),
    ]
    assert (await outline(provider, hi, paused, resumed, hi))[1] == (
        "assistant",
        "server_tool_use",
        "web_search_tool_result",
    )
    beside = Reply((call, ToolCall("c", "f", "{}")))
    assert (await outline(provider, hi, beside, ToolResult("c", "")))[1] == (
        "assistant",
        "server_tool_use",
        "tool_use",
    )
    assert await outline(provider, hi, paused, hi) == [("user", "text", "text")]
    assert await outline(provider, hi, resumed, hi) == [("user", "text", "text")]


async def test_messages_alternate_from_user_to_user_with_no_blank_block(provider):
    said = Reply((Text("A"),))
    assert await outline(provider, said, prompt(" "), Reply((Text("\n"),)), said) == [
        ("user", "text"),
        ("assistant", "text", "text"),
        ("user", "text"),
    ]


async def test_half_a_surrogate_pair_in_old_arguments_is_not_sent_again(provider):
    reply = Reply((ToolCall("c", "f", r'{"x": "\ud83d"}'),))
    body = await sent(provider, MESSAGES, asking(prompt("Hi"), reply, ToolResult("c", "ok")))
    assert body["messages"][1]["content"][0]["input"] == {"x": "?"}


async def test_redacted_thinking_goes_back(provider):
    redacted = {"type": "redacted_thinking", "data": "SEAL"}
    [end] = (await claude_says(provider, *MESSAGES.block(redacted))).of(ReasoningEnd)
    messages = prompt("Hi"), Reply((Thought("", end.opaque), Text("A"))), prompt("More")
    request = asking(*messages, settings=ModelSettings(reasoning_effort="high"))
    body = await sent(provider, MESSAGES, request)
    assert body["messages"][1]["content"][0] == redacted
    assert body["thinking"] == {"type": "adaptive", "display": "summarized"}


async def test_a_stop_at_the_cap_is_length_whatever_it_is_called(provider):
    request = replace(HELLO, settings=ModelSettings(max_output_tokens=7))
    call = MESSAGES.call(0, "a", "f")
    heard = await claude_says(provider, *call, reason="tool_calls", request=request)
    assert heard[-1] == Finish("length")


async def test_calls_that_anthropic_disowns_never_finish(provider):
    call = MESSAGES.call(0, "a", "f", "{}")
    heard = await claude_says(provider, *call, reason="schema_enforcement_failed")
    assert (heard.of(Finish), heard.error.transient) == ([], True)


@pytest.mark.parametrize("half", [0, 1])
async def test_either_half_of_anthropics_ending_is_enough(provider, half):
    provider.answer(sse(*MESSAGES.start(), MESSAGES.end()[half]))
    assert (await hear(provider.model(Anthropic)))[-1] == Finish("stop")


async def test_a_hosted_search_is_shown_at_once_and_goes_back(provider):
    item = {"type": "web_search_call", "id": "ws_1", "action": {"type": "search", "query": "x"}}
    provider.answer(
        sse(
            RESPONSES.item("added", item | {"status": "in_progress"}),
            RESPONSES.item("done", item | {"status": "completed"}),
        )
    )
    started, done = await hear(provider.model(OpenAIResponses))
    assert started == ProviderWork("ws_1", "web_search")
    assert (done.id, done.output, done.failed) == ("ws_1", "", False)
    assert '"query": "x"' in done.arguments

    request = asking(prompt("Hi"), Reply((done,)), prompt("More"))
    body = await sent(provider, RESPONSES, request, provider_tools=[{"type": "web_search"}])
    assert body["input"][1] == item | {"status": "completed"}
    assert body["tools"] == [{"type": "web_search"}]


async def test_items_that_arrive_only_whole_are_not_lost_or_doubled(provider):
    def message(text):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        fields = {"id": "msg", "role": "assistant", "status": "completed", "content": content}
        return {"type": "message", **fields}

    provider.answer(
        sse(
            *RESPONSES.text("Streamed. "),
            RESPONSES.item("done", message("Streamed. ")),
            RESPONSES.item("done", message("Whole."), 1),
            RESPONSES.call(2, "a", "f", '{"n": 1}')[-1],
        )
    )
    heard = await hear(provider.model(OpenAIResponses))
    assert (heard.text, heard.calls) == ("Streamed. Whole.", [("f", '{"n": 1}')])


async def test_a_request_that_outlast_cannot_answer_is_not_passed_over(provider):
    item = {"id": "r", "name": "f", "arguments": "{}", "server_label": "s"}
    asked = RESPONSES.item("added", {"type": "mcp_approval_request", **item})
    provider.answer(sse(asked, *RESPONSES.end()))
    assert "mcp_approval_request" in (await hear(provider.model(OpenAIResponses))).error.message
