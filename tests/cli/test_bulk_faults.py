"""Lists and bulk commands against servers that are old, busy or broken, and every exit code."""

import json

import pytest

from outlast.client import Client, backoff, transport
from tests.client.scripted import CANCEL, DROP, RETRY, SNAPSHOT, Reply, refusal, response

LIST = "GET /responses"
FILTERS = {"x-outlast-filters": "agent,owner,cause,since,unfinished"}
RETRY_ALL = ("responses", "retry", "--all", "--yes", "--json")


def page(*turns, has_more=False):
    return Reply(200, {"data": list(turns), "has_more": has_more}, FILTERS)


def failed(code="provider_unavailable", id="r1", **notes):
    notes = {"resumable": True, "errors": [{"code": code}]} | notes
    return response("failed", id=id, outlast=notes)


def outcomes(result):
    return result.returncode, [each["outcome"] for each in json.loads(result.stdout)["data"]]


def test_a_long_list_is_read_in_pages(server, outlast):
    turns = [response("completed", id=f"r{number}") for number in range(250)]
    pages = [page(*turns[start : start + 100], has_more=True) for start in (0, 100, 200)]
    server.on(LIST, pages[0], refusal(429, retry_after="0"), *pages[1:])
    listed = json.loads(outlast("responses", "list", "--limit", "250", "--json").stdout)
    assert ([each["id"] for each in listed["data"]], listed["has_more"]) == (
        [each["id"] for each in turns],
        True,
    )
    assert server.requests[-1].query == {"limit": "50", "after": "r199"}


def test_a_page_that_is_too_large_is_asked_for_in_smaller_ones(server, monkeypatch):
    monkeypatch.setattr(transport, "LIMIT_BYTES", 1000)
    server.on(LIST, page(response("completed", "x" * 1000)), page(response("completed")))
    assert len(Client(server.url).list(limit=100).data) == 1
    assert [request.query["limit"] for request in server.requests] == ["100", "25"]


def test_a_long_retry_after_is_waited_out(server, monkeypatch):
    waits = []
    monkeypatch.setattr(backoff, "sleep", waits.append)
    server.on(LIST, refusal(429, retry_after="55"), page())
    assert (Client(server.url).list().data, waits) == ([], [55])


@pytest.mark.parametrize(
    "words", [("list", "--owner", "ann"), ("retry", "--all", "--yes"), ("cancel", "--since", "1h")]
)
def test_a_host_that_ignores_filters_is_not_taken_at_its_word(server, outlast, words):
    server.on(LIST, {"data": [failed()]})
    result = outlast("responses", *words)
    assert (result.returncode, result.stdout, len(server.requests)) == (2, "", 1)
    assert "does not filter turns by" in result.stderr


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["retry"], "no saved turn"),
        (["cancel", "--agent", "shop"], "no saved turn"),
        (["cancel", "r1", "--dry-run"], "--dry-run is for many"),
        (["retry", "r1", "--since", "1h"], "an ID is for one"),
        (["retry", "--all", "--result", "x"], "--result is for one"),
        (["cancel", "--owner", "", "--yes"], "--owner is empty"),
        (["cancel", "--since", "2"], "not a time"),
        (["retry", "--since", "1h", "--until", "2h"], "later than"),
        (["retry", "--all", "--rate", "nan"], "--rate"),
    ],
)
def test_misuse_sends_nothing(server, outlast, words, said):
    result = outlast("responses", *words)
    assert (result.returncode, server.requests) == (2, [])
    assert said in result.stderr


def test_a_retry_is_sent_again_after_a_429_and_counts_once_if_its_reply_is_lost(server, outlast):
    server.on(LIST, page(failed()))
    server.on(RETRY, refusal(429, retry_after="0"), DROP, refusal(409, code="not_resumable"))
    server.on(SNAPSHOT, response("completed", outlast={"attempt": 2}))
    assert outcomes(outlast(*RETRY_ALL)) == (0, ["completed"])
    assert [request.body for request in server.got(RETRY)] == [{"attempt": 1}] * 3


def test_a_host_that_keeps_failing_stops_the_command_with_exit_3(server, outlast):
    server.on(LIST, page(failed(id="r2"), failed()))
    server.on(RETRY, refusal(500, retry_after="0"))
    assert outcomes(outlast(*RETRY_ALL)) == (3, ["unconfirmed", "planned"])


def test_turns_held_by_a_restore_are_released_only_by_name_and_never_decided(server, outlast):
    cause, calls = "restored_from_backup", [{"id": "call_1", "name": "refund"}]
    server.on(LIST, page(failed(cause, id="r2", unknown_calls=calls), failed(cause)))
    assert outcomes(outlast(*RETRY_ALL, "--rerun")) == (1, ["restored", "restored"])
    named = outlast(*RETRY_ALL, "--cause", cause, "--dry-run")
    assert outcomes(named) == (0, ["planned", "unknown_outcome"])


def test_a_workflows_step_is_skipped_if_the_resolution_does_not_fit_it(server, outlast):
    step = {"id": "call_1", "name": "charge", "resolutions": ["rerun", "failed", "result"]}
    server.on(LIST, page(failed("tool_outcome_unknown", unknown_calls=[step])))
    assert outcomes(outlast(*RETRY_ALL, "--continue")) == (1, ["needs_result"])
    assert outcomes(outlast(*RETRY_ALL, "--rerun", "--dry-run")) == (0, ["planned"])


@pytest.mark.parametrize(
    ("route", "reply", "words"),
    [
        (CANCEL, refusal(500), "responses cancel r1"),
        (CANCEL, DROP, "responses cancel r1"),
        (CANCEL, Reply(200, "<html>"), "responses cancel r1"),
        (RETRY, refusal(502), "responses retry r1"),
        (SNAPSHOT, refusal(408), "responses show r1"),
        (LIST, refusal(503), "responses list"),
        ("POST /responses", refusal(500), "invoke hi"),
        ("POST /responses/r1/signals/go", refusal(500, retry_after="0"), "responses signal r1 go"),
        ("POST /invocations/i/cancel", refusal(500), "responses cancel i --protocol invocations"),
        ("POST /schedules/daily/run", DROP, "schedules run daily"),
        ("POST /responses/r1/checkpoint/restore", refusal(504), "checkpoints restore r1"),
        ("POST /erasures", refusal(500), "erase --owner ann --yes"),
        ("GET /usage", {"data": 1}, "usage"),
    ],
)
def test_a_servers_or_a_connections_failure_exits_3(server, outlast, route, reply, words):
    server.on(route, reply)
    assert outlast(*words.split()).returncode == 3
    assert server.got(route)
