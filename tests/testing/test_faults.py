import json
import re

import anthropic
import httpx2
import openai
import pytest

from outlast.testing import (
    Cassette,
    CutArguments,
    Drop,
    EndEarly,
    Error,
    FaultProxy,
    Gate,
    ScriptedProvider,
    Stall,
    wait_until,
)
from tests.testing.streams import STREAMS, AnyProvider, ask

CHAT = "/v1/chat/completions"
HALF = 4  # the opening event and three of the five deltas
each_api = pytest.mark.parametrize("path", STREAMS)


@pytest.fixture
def proxy():
    with AnyProvider() as provider, FaultProxy(provider.url) as proxy:
        yield proxy


@each_api
def test_only_the_armed_call_is_broken(proxy, path):
    proxy.arm(EndEarly(), call=2)
    whole = STREAMS[path]
    assert [list(ask(path, proxy)) for _ in range(3)] == [whole, whole[:HALF], whole]
    assert (proxy.calls, proxy.fired) == (3, [2])


@each_api
def test_a_drop_breaks_the_connection_in_mid_stream(proxy, path):
    proxy.arm(Drop(), after_events=2)
    seen = []
    with pytest.raises((openai.APIError, anthropic.APIError, httpx2.RemoteProtocolError)):
        seen.extend(ask(path, proxy))
    assert seen == STREAMS[path][:2]


@each_api
def test_cut_arguments_are_cut_everywhere_and_the_answer_still_ends(proxy, path):
    proxy.arm(CutArguments())
    events = list(ask(path, proxy))
    assert len(events) == len(STREAMS[path])
    text = json.dumps(events)
    assert "17" not in text
    assert set(re.findall(r'"\{\\"(\w*)', text)) == {"orde"}


@each_api
def test_an_error_inside_a_200_is_one_to_the_sdk(proxy, path):
    proxy.arm(Error(503, "Overloaded", in_stream=True))
    seen = []
    try:
        seen.extend(ask(path, proxy))
    except (openai.APIError, anthropic.APIError) as error:
        seen.append(error)
    assert seen[:HALF] == STREAMS[path][:HALF]
    assert "Overloaded" in str(seen[HALF])


def test_faults_armed_in_a_row_take_one_call_each(proxy):
    proxy.arm(Error(429, retry_after_s=7))
    proxy.arm(Error(500))
    with pytest.raises(openai.RateLimitError) as raised:
        list(ask(CHAT, proxy))
    assert raised.value.response.headers["retry-after"] == "7"
    with pytest.raises(openai.InternalServerError):
        list(ask(CHAT, proxy))
    with pytest.raises(ValueError, match="too late for call 2"):
        proxy.arm(Drop(), call=2)


def test_a_stall_outlasts_the_clients_timeout(proxy):
    proxy.arm(Stall())
    with pytest.raises((openai.APITimeoutError, httpx2.ReadTimeout)):
        list(ask(CHAT, proxy, timeout=0.3))


def test_a_gate_holds_the_second_half_of_a_replay(proxy, tmp_path):
    with Cassette(tmp_path / "c.json", record_from=proxy.url) as cassette:
        list(ask(CHAT, cassette))
    with Cassette(tmp_path / "c.json") as cassette, FaultProxy(cassette.url) as faults:
        faults.arm(gate := Gate())
        stream = ask(CHAT, faults)
        first_half = [next(stream) for _ in range(HALF)]
        gate.wait_until_reached()
        gate.open()
        assert first_half + list(stream) == STREAMS[CHAT]


def test_a_fault_with_nothing_to_break_does_not_count_as_fired():
    with ScriptedProvider(["Hi", Error(401)]) as provider, FaultProxy(provider.url) as proxy:
        proxy.arm(CutArguments())
        proxy.arm(Drop())
        assert len(list(ask(CHAT, proxy))) == 2
        with pytest.raises(openai.AuthenticationError):
            list(ask(CHAT, proxy))
    assert proxy.fired == []


def test_an_unarmed_call_streams_live_and_passes_a_hangup_on():
    with ScriptedProvider([["a", Stall()]]) as provider, FaultProxy(provider.url) as proxy:
        stream = ask(CHAT, proxy)
        assert next(stream)["choices"][0]["delta"] == {"content": "a"}
        stream.close()
        assert wait_until(lambda: provider.hangups) == [0]
