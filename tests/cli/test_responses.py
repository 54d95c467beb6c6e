import json
import time

import psutil
import pytest

from outlast.testing import wait_until
from tests.client.scripted import (
    CREATE,
    FOLLOW,
    RETRY,
    SNAPSHOT,
    answer,
    created,
    delta,
    refusal,
    response,
    status,
)

REQUESTS = [
    {"type": "mcp_approval_request", "id": "a1", "name": "refund", "arguments": '{"order": 17}'},
    {"type": "mcp_approval_request", "id": "a2", "name": "close", "arguments": "{}"},
]
ASKING = [created(), status(1, "completed", *REQUESTS)]


def decisions(server):
    body = server.got(CREATE)[-1].body
    assert body["previous_response_id"] == "r1"
    assert {item["type"] for item in body["input"]} == {"mcp_approval_response"}
    return {item["approval_request_id"]: item["approve"] for item in body["input"]}


def test_without_an_id_show_and_follow_use_the_saved_turn_from_its_start(server, outlast):
    server.on(CREATE, answer("Hello."))
    server.on(FOLLOW, answer("Hello."))
    server.on(SNAPSHOT, response("failed", "Hello."))
    outlast("invoke", "hi")
    assert (outlast("responses", "follow").stdout, server.cursors) == ("Hello.\n", [None])
    shown = outlast("responses", "show")
    assert (shown.returncode, shown.stdout, shown.stderr) == (0, "Hello.\n", "r1: failed\n")


def test_an_empty_id_is_not_taken_for_the_saved_turn(server, outlast):
    server.on(CREATE, answer("Hello."))
    outlast("invoke", "hi")
    assert (outlast("responses", "cancel", "").returncode, len(server.requests)) == (2, 1)


def test_json_invents_no_status_for_a_turn_that_the_server_does_not_know(outlast):
    result = outlast("responses", "follow", "r1", "--json")
    assert (result.returncode, result.stdout) == (2, "")


def test_list_prints_a_page_and_how_to_get_the_next(server, outlast):
    turns = [response("completed", id="r2"), response("failed", outlast={"resumable": True})]
    server.on("GET /responses", {"data": turns, "has_more": True})
    result = outlast("responses", "list", "--limit", "2", "--conversation", "c1")
    assert result.stdout.splitlines() == [
        "ID  STATUS              AGENT  CREATED",
        "r2  completed           shop",
        "r1  failed (resumable)  shop",
    ]
    assert "--after r1" in result.stderr
    assert server.requests[0].query == {"limit": "2", "conversation": "c1"}
    assert json.loads(outlast("responses", "list", "--json").stdout)["data"][1]["id"] == "r1"


@pytest.mark.parametrize("source", ["stream", "snapshot"])
@pytest.mark.parametrize("ending", ["completed", "failed", "incomplete", "cancelled"])
def test_following_exits_0_only_for_completed(server, outlast, ending, source):
    stream = [created(), delta(1, "Hello."), status(2, ending, "Hello.")]
    server.on(FOLLOW, stream if source == "stream" else refusal(503, retry_after="0"))
    server.on(SNAPSHOT, response(ending, "Hello."))
    result = outlast("responses", "follow", "r1")
    assert (result.returncode, result.stdout) == (int(ending != "completed"), "Hello.\n")


def test_lost_contact_exits_3_and_says_how_to_go_on_with_the_same_server(server, outlast):
    server.on(FOLLOW, refusal(503, retry_after="0"))
    server.on(SNAPSHOT, response("in_progress", "Hel"))
    result = outlast("responses", "follow", "r1", "--endpoint", server.url)
    assert (result.returncode, result.stdout) == (3, "Hel")
    assert f"follow r1 at {server.url}: HTTP 503" in result.stderr
    assert f"outlast responses follow r1 --endpoint {server.url}" in result.stderr


def test_a_wait_is_shown_and_a_resumable_failure_prints_the_retry_command(server, outlast):
    waiting = {"waiting": {"until": (time.time() + 600) * 1000, "code": "rate_limited"}}
    notes = {"resumable": True, "unknown_calls": [{"id": "call_1", "name": "refund"}]}
    error = {"code": "tool_outcome_unknown", "message": "The worker died."}
    ending = status(2, "failed", error=error, outlast=notes)
    server.on(CREATE, [created(), status(1, "in_progress", outlast=waiting), ending])
    result = outlast("invoke", "hi")
    assert result.returncode == 1
    for said in ["Waiting", "rate_limited", "worker died", "refund", "outlast responses retry r1"]:
        assert said in result.stderr


@pytest.mark.parametrize(
    ("flags", "body"),
    [
        ([], {}),
        (["--continue", "--attempt", "1"], {"attempt": 1, "resolution": "continue"}),
        (["--rerun"], {"resolution": "rerun"}),
        (["--result", ""], {"resolution": {"result": ""}}),
        (
            ["--call", "a=rerun", "--call", "b=result:x=1"],
            {"resolution": {"calls": {"a": "rerun", "b": {"result": "x=1"}}}},
        ),
    ],
)
def test_retry_sends_its_resolution_and_follows_the_turn(server, outlast, flags, body):
    notes = {"attempt": 2}
    server.on(RETRY, response("in_progress", outlast=notes))
    server.on(FOLLOW, [created(), status(1, "failed"), status(2, "completed", "Ok", outlast=notes)])
    result = outlast("responses", "retry", "r1", *flags)
    assert (result.returncode, result.stdout, server.got(RETRY)[0].body) == (0, "Ok\n", body)


def test_a_refused_retry_exits_2_and_is_not_repeated(server, outlast):
    server.on(RETRY, refusal(409, "It has completed.", "not_resumable"))
    result = outlast("responses", "retry", "r1")
    assert (result.returncode, len(server.requests)) == (2, 1)
    assert "HTTP 409 Conflict: It has completed." in result.stderr


def test_a_terminal_asks_about_each_call_and_goes_on(server, outlast):
    server.on(CREATE, ASKING, answer("Refunded.", id="r2"))
    with outlast.terminal("invoke", "hi") as terminal:
        assert terminal.drive({r'Run refund \{"order": 17\}\?': "y", "Run close": ""}) == 0
        assert "Refunded." in terminal.screen
    assert decisions(server) == {"a1": True, "a2": False}


def test_ctrl_c_at_the_question_answers_nothing(server, outlast):
    server.on(CREATE, ASKING)
    with outlast.terminal("invoke", "hi") as terminal:
        terminal.wait_for(r"Run refund.*\]:")
        # input() misses a signal that comes between its prompt and its read.
        wait_until(lambda: psutil.Process(terminal.pid).status() == psutil.STATUS_SLEEPING)
        terminal.send("\x03")
        assert terminal.drive({}) == 130
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["approve"], {"a1": True, "a2": True}),
        (["approve", "--only", "a2"], {"a1": False, "a2": True}),
        (["deny", "--reason", "Too late."], {"a1": False, "a2": False}),
    ],
)
def test_a_script_is_told_how_to_answer_and_is_never_asked(server, outlast, words, expected):
    server.on(CREATE, ASKING, answer("Done.", id="r2"))
    server.on(SNAPSHOT, ASKING[1]["response"])
    assert "outlast responses approve r1" in outlast("invoke", "hi").stderr
    assert outlast("responses", *words).stdout == "Done.\n"
    assert decisions(server) == expected


def test_a_mistyped_request_id_denies_nothing(server, outlast):
    server.on(SNAPSHOT, ASKING[1]["response"])
    result = outlast("responses", "approve", "r1", "--only", "a3")
    assert (result.returncode, server.got(CREATE)) == (2, [])
    assert "asks about a1, a2, not a3" in result.stderr
