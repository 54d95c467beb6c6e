"""The filters of `GET /responses`, and the conditions of a cancel."""

import re
from datetime import UTC, timedelta, timezone
from pathlib import Path

import pytest

import outlast
from outlast.core.causes import CAUSES
from outlast.protocols.times import parse_time
from outlast.testing import Call, Error
from tests.docs.reference import DOCS
from tests.responses.test_answers import REFUND, approve

NOON = 1_772_366_400_000  # 2026-03-01T12:00Z
HOUR = 3_600_000


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2h", NOON - 2 * HOUR),
        ("1h30m", NOON - 1.5 * HOUR),
        ("0.5d", NOON - 12 * HOUR),
        ("999999999w", 0),
        ("2026-03-01", NOON - 14 * HOUR),
        ("2026-03-01 14:00", NOON),
        ("2026-03-01T12:00:00.001z", NOON + 1),
        ("2026-03-01T07:00-05:00", NOON),
        (str(NOON), NOON),
        (str(NOON // 1000), NOON),
    ],
)
def test_a_time_is_read_as_it_was_meant(text, expected):
    assert parse_time(text, NOON, timezone(timedelta(hours=2))) == expected


def test_a_date_as_an_end_includes_its_day():
    assert parse_time("2026-03-01", 0, UTC, last=True) == NOON + 12 * HOUR - 1


@pytest.mark.parametrize("text", ["", "2", "-2h", "2M", "yesterday", "2026-13-01", "9" * 500])
def test_what_is_no_time_is_refused_with_examples(text):
    with pytest.raises(ValueError, match=r"is not a time.*2h"):
        parse_time(text, NOON, None)


def test_every_error_code_of_a_model_is_a_known_cause():
    table = (DOCS / "models.md").read_text().partition("| Code | Cause |")[2].partition("\n\n")[0]
    codes = re.findall(r"^\| `(\w+)`", table, re.MULTILINE)
    assert codes
    assert set(codes) <= set(CAUSES)


def test_every_code_that_the_source_fails_a_turn_with_is_a_known_cause():
    source = "".join(file.read_text() for file in Path(outlast.__file__).parent.rglob("*.py"))
    constants = dict(re.findall(r'^(\w+) = "(\w+)"$', source, re.MULTILINE))
    failing = r'\b(?:fail\(\s*[\w.]*now,|Failure\(|ModelError\()\s*(?:"(\w+)"|([A-Z_]+)\b)'
    codes = {text or constants[name] for text, name in re.findall(failing, source)}
    assert {"crash_loop", "restored_from_backup", "budget_exceeded"} <= codes
    assert codes - set(CAUSES) == {"no_summary"}  # after which the turn goes on


async def test_filters_find_only_the_callers_own_turns(serve):
    api = await serve([Error(401, "Bad key."), Error(401, "Bad key."), "Ok."])
    keys = ("ann", "bob", "ann")
    anns, bobs, done = [(await api.post("/responses", {"input": "Hi"}, key=k)).json for k in keys]

    async def listed(query, key="operator"):
        return [each["id"] for each in (await api.get(f"/responses?{query}", key=key))["data"]]

    outage = "cause=provider_unauthorized&agent=shop&since=1h"
    assert await listed(outage) == [bobs["id"], anns["id"]]
    assert await listed(outage, "ann") == await listed(f"{outage}&owner=ann") == [anns["id"]]
    assert await listed("since=2001-01-01", "ann") == [done["id"], anns["id"]]
    assert await listed("until=1h") == await listed("cause=crash_loop") == []


async def test_a_filter_that_cannot_match_is_refused_by_name(serve):
    api = await serve([])
    for query, param, said in [
        ("agent=shpo", "agent", "This host has: shop"),
        ("cause=provider_unavailible", "cause", "Did you mean provider_unavailable"),
        ("cause=crash_loop&status=queued", "cause", "Only a failed turn"),
        ("since=soon", "since", "not a time"),
        ("since=1h&until=2h", "since", "later than"),
        ("agent=", "agent", "not valid"),
    ]:
        refused = await api.send("GET", f"/responses?{query}")
        assert refused.refusal == (400, "invalid_value", param)
        assert said in refused.json["error"]["message"]


async def test_a_cancel_whose_condition_does_not_hold_changes_nothing(serve):
    api = await serve([Call("charge", {"order": 1})])
    path = "/responses/" + (await api.post("/responses", {"input": "Hi"})).json["id"]
    for query, code in [
        ("attempt=2", "turn_changed"),
        ("status=in_progress", "turn_changed"),
        ("known_outcomes=true", "tool_outcome_unknown"),
    ]:
        assert (await api.post(f"{path}/cancel?{query}")).refusal[:2] == (409, code)
    assert (await api.get(path))["outlast"]["resumable"]
    given_up = await api.post(f"{path}/cancel?attempt=1&status=failed")
    assert not given_up.json["outlast"]["resumable"]


async def test_a_request_that_was_approved_meanwhile_does_not_pass_for_withdrawn(serve):
    api = await serve([REFUND, "Done."])
    asked = await api.sdk.responses.create(input="Hi")
    await api.sdk.responses.create(input=[approve(asked.output[0])], previous_response_id=asked.id)
    refused = await api.post(f"/responses/{asked.id}/cancel?status=completed")
    assert refused.refusal[:2] == (409, "turn_changed")
