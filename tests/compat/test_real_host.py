"""Features that meet only in a whole host: a process, each store, providers and an MCP server."""

import json
import sys
from contextlib import ExitStack
from pathlib import Path

import openai
import pytest

from outlast.testing import Call, Error, Gate, HostProcess, Reasoning, ScriptedProvider, wait_until
from tests.compat.model import obedient

SHOP = Path(__file__).with_name("shop.py")
MCP_SERVER = Path(__file__).parents[1] / "agent" / "shop_server.py"
WEATHER = [{"type": "function", "name": "weather"}]


@pytest.fixture
def serve(database, tmp_path):
    with ExitStack() as exits:

        def start(script, source=None):
            file = tmp_path / "agent.py"
            file.write_text(source or SHOP.read_text())
            provider = exits.enter_context(ScriptedProvider(script))
            host = HostProcess(file, database=database, env=provider.env, cwd=tmp_path)
            exits.enter_context(host)
            client = exits.enter_context(openai.OpenAI(base_url=host.url, api_key="unused"))
            return host, client, provider

        yield start


def test_a_mixed_step_is_answered_across_kills_and_its_approval_counts_once(serve, tmp_path):
    host, client, _ = serve(obedient)
    asked = client.responses.create(model="shop", input="look_up+refund+weather", tools=WEATHER)
    request, call = asked.output[-2:]
    yes = {"type": "mcp_approval_response", "approval_request_id": request.id, "approve": True}
    rain = {"type": "function_call_output", "call_id": call.call_id, "output": "rain"}

    host.kill()
    host.start()
    approved = client.responses.create(input=[yes], previous_response_id=asked.id, tools=WEATHER)
    assert [item.type for item in approved.output] == ["mcp_call", "function_call"]

    host.kill()
    host.start()
    with pytest.raises(openai.ConflictError, match="already"):
        client.responses.create(input=[yes, rain], previous_response_id=asked.id)
    done = client.responses.create(input=[rain], previous_response_id=approved.id)
    assert done.output_text == "Answer 1: shipped, refunded, rain"
    assert (tmp_path / "runs.log").read_text().split() == ["look_up", "refund"]

    items = client.conversations.items.list(asked.conversation.id, order="asc", limit=2)
    assert [item.type for item in items] == [
        *("message", "reasoning", "mcp_call", "mcp_approval_request", "function_call"),
        *("mcp_approval_response", "mcp_call", "function_call_output", "message"),
    ]


def test_an_mcp_server_that_dies_in_mid_call_fails_the_turn_and_is_restarted(serve, tmp_path):
    command = json.dumps([sys.executable, str(MCP_SERVER), str(tmp_path)])
    source = f"""
from outlast import Agent, MCPServer
agent = Agent("shop", model="openai-chat:any", tools=[MCPServer("till", command={command})])
"""
    script = [Call("refund", {"order": 1, "then": "die"}), Call("refund", {"order": 2}), "Done."]
    _, client, _ = serve(script, source)
    failed = client.responses.create(input="Refund both.")
    assert (failed.error.code, failed.output[0].server_label) == ("tool_outcome_unknown", "till")

    client.post(f"/responses/{failed.id}/retry", cast_to=object)
    with client.responses.stream(response_id=failed.id) as stream:
        assert stream.get_final_response().output_text == "Done."
    assert (tmp_path / "refunds").read_text().split() == ["1", "2"]


def test_the_next_model_takes_over_and_an_overflow_is_trimmed(serve):
    source = """
from outlast import Agent, Limits
models = ["openai-chat:first", "openai-chat:second"]
agent = Agent("shop", model=models, limits=Limits(model_retries=1, backoff_s=0.01))
"""
    overflow = Error(400, "Too long.", code="context_length_exceeded")
    script = [[Reasoning("Hm."), "Hel", Error(503)], Error(503), "Hello.", overflow, "Bye."]
    _, client, provider = serve(script, source)
    first = client.responses.create(input="Hi")
    second = client.responses.create(input="Bye", previous_response_id=first.id)

    assert (first.output_text, second.output_text) == ("Hello.", "Bye.")
    models = [request["model"] for request in provider.requests]
    assert models == ["first", "first", "second", "first", "first"]
    assert [error["code"] for error in second.outlast["errors"]] == ["context_overflow"]
    assert "Hello." in str(provider.requests[-2])
    assert "Hello." not in str(provider.requests[-1])


def test_an_invocation_at_the_root_outlasts_a_kill(serve):
    gate = Gate()
    host, client, _ = serve([["Hel", gate], "Hello."])
    root = client.with_options(base_url=host.url.removesuffix("/v1"))
    headers = {"Prefer": "respond-async", "x-agent-invocation-id": "job-1"}
    root.post("/invocations?agent=shop", body="Hi", options={"headers": headers}, cast_to=object)
    gate.wait_until_reached()

    host.kill()
    host.start()
    assert (
        wait_until(lambda: root.get("/invocations/job-1", cast_to=object).get("output")) == "Hello."
    )
    assert root.responses.create(model="shop", input="Hi", background=True).model == "shop"
