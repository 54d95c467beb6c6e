"""Retrying a failed turn in place."""

import asyncio

import pytest

from outlast.testing import Call, Error
from tests.responses.streams import answer, follow


async def test_a_retry_reopens_the_turn_and_its_stream_goes_on(serve):
    api = await serve([["It is", Error(401, "Bad key.")], "It is here."])
    failed = await api.sdk.responses.create(input="Hi")
    assert (failed.status, failed.error.code) == ("failed", "server_error")
    assert failed.outlast["resumable"]
    assert failed.outlast["errors"][-1]["code"] == "provider_unauthorized"
    before = await api.events(failed.id)

    reopened = (await api.post(f"/responses/{failed.id}/retry")).json
    assert (reopened["status"], reopened["error"], reopened["outlast"]["attempt"]) == (
        "in_progress",
        None,
        2,
    )
    events = await api.events(failed.id)
    assert events[: len(before)] == before
    assert events[len(before)]["response"] == reopened
    assert answer(follow(events)) == "It is here."
    async with api.sdk.responses.stream(response_id=failed.id) as stream:
        assert (await stream.get_final_response()).output_text == "It is here."


async def test_of_simultaneous_or_stale_retries_only_one_wins(serve):
    api = await serve([Error(401), "Done."])
    path = f"/responses/{(await api.sdk.responses.create(input='Hi')).id}/retry"
    assert (await api.post(path, {"attempt": 2})).refusal == (409, "not_resumable", "attempt")
    replies = await asyncio.gather(*(api.post(path, {"attempt": 1}) for _ in range(4)))
    assert sorted(reply.status for reply in replies) == [200, 409, 409, 409]


async def test_a_cancelled_failure_stops_calling_itself_resumable(serve):
    api = await serve([Error(401)])
    failed = await api.sdk.responses.create(input="Hi")
    cancelled = await api.sdk.responses.cancel(failed.id)
    assert (cancelled.status, cancelled.outlast["resumable"]) == ("failed", False)
    assert not (await api.ended(failed.id))["outlast"]["resumable"]


@pytest.mark.parametrize(
    ("resolution", "runs", "status", "output"),
    [
        (lambda _: None, 1, "incomplete", None),
        (lambda _: "rerun", 2, "completed", "Charged 7."),
        (lambda _: {"result": "Seen on the statement."}, 1, "completed", "Seen on the statement."),
        (lambda call_id: {"calls": {call_id: "rerun"}}, 2, "completed", "Charged 7."),
        (lambda call_id: {"calls": {call_id: {"result": ""}}}, 1, "completed", ""),
    ],
)
async def test_an_unknown_outcome_is_resolved_in_a_new_item(
    serve, resolution, runs, status, output
):
    api = await serve([Call("charge", {"order": 7}), "Done."])
    failed = (await api.post("/responses", {"input": "Hi"})).json
    (unknown,) = failed["outlast"]["unknown_calls"]
    assert (failed["error"]["code"], unknown["name"]) == ("tool_outcome_unknown", "charge")

    await api.post(f"/responses/{failed['id']}/retry", {"resolution": resolution(unknown["id"])})
    lost, resolved, _ = follow(await api.events(failed["id"]))
    assert [lost] == failed["output"]
    assert (lost["status"], resolved["status"], resolved["output"]) == (
        "incomplete",
        status,
        output,
    )
    assert api.ran == [("charge", 7)] * runs


@pytest.mark.parametrize(
    "resolution", ["again", {}, {"result": "a", "calls": {}}, {"calls": {"call_x": "rerun"}}, 3]
)
async def test_a_resolution_that_makes_no_sense_leaves_the_turn_failed(serve, resolution):
    api = await serve([Call("charge", {"order": 7})])
    failed = (await api.post("/responses", {"input": "Hi"})).json
    refused = await api.post(f"/responses/{failed['id']}/retry", {"resolution": resolution})
    assert refused.refusal[::2] == (400, "resolution")
    assert await api.get(f"/responses/{failed['id']}") == failed
