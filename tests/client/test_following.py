import json
import time
from email.utils import formatdate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outlast.client import (
    ContactLost,
    HTTPError,
    Notice,
    ProtocolError,
    Superseded,
    Text,
    reading,
    wire,
)
from tests.client.scripted import (
    CREATE,
    DROP,
    FOLLOW,
    HOLD,
    RETRY,
    SNAPSHOT,
    Reply,
    answer,
    created,
    delta,
    refusal,
    response,
    status,
    superseded,
)


def follow(turn, **options):
    updates = []
    turn.follow(updates.append, **options)
    return updates


def texts(updates):
    return [update.text for update in updates if isinstance(update, Text)]


def test_a_stream_dropped_after_event_3_reopens_there_and_shows_only_event_4(server, client):
    server.on(CREATE, [created(), delta(1, "a"), delta(2, "b"), delta(3, "c"), DROP])
    server.on(FOLLOW, [delta(2, "b"), delta(3, "c"), delta(4, "d"), status(5, "completed", "abcd")])
    assert texts(follow(client.start("hi"))) == ["a", "b", "c", "d"]
    assert server.cursors == ["3"]


def test_a_drop_right_after_the_acknowledgement_reopens_after_event_0(server, client):
    server.on(CREATE, [created(), b'data: {"type": "response.outp', DROP])
    server.on(FOLLOW, answer("whole"))
    assert texts(follow(client.start("hi"))) == ["whole"]
    assert server.cursors == ["0"]


def test_five_failures_back_off_and_end_in_one_snapshot(server, client, waits):
    server.on(CREATE, [created(), delta(1, "Hel"), DROP])
    server.on(FOLLOW, refusal(408), refusal(429), refusal(500), DROP, [delta(1, "Hel")])
    server.on(SNAPSHOT, response("completed", "Hello"))
    assert texts(follow(client.start("hi"))) == ["Hel", "lo"]
    assert waits == [1, 2, 4, 8, 16]
    assert (len(server.got(FOLLOW)), len(server.got(SNAPSHOT))) == (5, 1)


def test_progress_resets_the_count_and_the_delay(server, client, waits):
    server.on(FOLLOW, *[DROP] * 4, [created(), DROP], *[DROP] * 4, answer("done"))
    assert client.turn("r1").follow().status == "completed"
    assert waits == [1, 2, 4, 8, 1, 2, 4, 8, 16]


def test_retry_after_is_obeyed_up_to_30_seconds(server, client, waits):
    asked = ["7", "3600", formatdate(0, usegmt=True), "soon"]
    server.on(FOLLOW, *[refusal(503, retry_after=value) for value in asked], answer("done"))
    client.turn("r1").follow()
    assert waits == [7, 30, 0, 8]


@pytest.mark.parametrize("code", [302, 401, 403, 404, 409])
def test_a_refusal_names_the_service_operation_and_status_and_is_not_retried(server, client, code):
    server.on(FOLLOW, refusal(code, "Not yours."))
    with pytest.raises(HTTPError, match=f"follow r1 at {server.url}: HTTP {code} .*Not yours"):
        client.turn("r1").follow()
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        pytest.param(b"data: {nope\n\n", "malformed event", id="not JSON"),
        pytest.param(b"data: [1]\n\n", "malformed event", id="not an object"),
        pytest.param(b"data: " + b"[" * 100_000 + b"\n\n", "malformed event", id="nested"),
        pytest.param(delta("1", "a"), "sequence_number", id="mistyped number"),
        pytest.param(delta(1, None), "delta is not text", id="mistyped delta"),
        pytest.param(status(1, "completed", id="r2"), "about r1 but sent r2", id="other id"),
        pytest.param(b"data: " + b"x" * (17 << 20), "limit of 16 MiB", id="long line"),
        pytest.param((b"data: " + b"x" * 2**20 + b"\n") * 17, "limit of 16 MiB", id="many lines"),
    ],
)
def test_a_bad_event_fails_at_once(server, client, bad, complaint):
    server.on(FOLLOW, [created(), bad, HOLD])
    with pytest.raises(ProtocolError, match=complaint):
        client.turn("r1").follow()
    assert len(server.requests) == 1


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_legal_framing_reads_the_same_however_it_is_split(server, client, newline):
    blocks = [json.dumps(event, indent=1, ensure_ascii=False) for event in answer("é\u2028😀")]
    body = "".join(
        "".join(f"data:{line}\n" for line in block.split("\n")) + "\n: keep-alive\n\n"
        for block in blocks
    )
    server.on(FOLLOW, [bytes([byte]) for byte in body.replace("\n", newline).encode("utf-8-sig")])
    assert texts(follow(client.turn("r1"))) == ["é\u2028😀"]


def test_a_server_without_sequence_numbers_is_replayed_but_not_shown_twice(server, client):
    def unnumbered(*events):
        return [event | {"sequence_number": None} for event in events]

    start = unnumbered(created(), delta(1, "Hel"))
    server.on(FOLLOW, start, start + unnumbered(delta(2, "lo"), status(3, "completed", "Hello")))
    assert texts(follow(client.turn("r1"))) == ["Hel", "lo"]


def test_a_server_that_answers_json_instead_of_a_stream_is_understood(server, client):
    server.on(CREATE, response("completed", "Hello"))
    assert texts(follow(client.start("hi"))) == ["Hello"]


def test_a_web_page_instead_of_a_stream_is_a_clear_error(server, client):
    server.on(CREATE, Reply(200, "<html>"))
    with pytest.raises(ProtocolError, match="malformed reply"):
        client.start("hi")


def test_a_refused_replay_falls_back_to_the_snapshot_at_once(server, client, waits):
    server.on(FOLLOW, refusal(400))
    server.on(SNAPSHOT, response("completed", "Hello"))
    assert texts(follow(client.turn("r1"))) == ["Hello"]
    assert waits == []


def test_text_that_a_snapshot_showed_is_not_shown_again_by_a_later_resume(server, client):
    server.on(CREATE, [created(), delta(1, "one "), DROP])
    server.on(FOLLOW, DROP)
    server.on(SNAPSHOT, response("in_progress", "one two th"))
    updates = []
    with pytest.raises(ContactLost, match="still in_progress"):
        client.start("hi", background=True).follow(updates.append)
    rest = [delta(2, "two "), status(3, "in_progress", "one two "), delta(4, "three")]
    server.on(FOLLOW, [*rest, status(5, "completed", "one two three")])
    assert texts(updates) == ["one ", "two th"]
    assert follow(client.resume()) == [Text("ree")]


SUPERSEDING = [
    created(outlast={}),
    delta(1, "Kept. "),
    delta(2, "Wrong", index=1),
    status(3, "in_progress", "Kept. ", superseded("Wrong"), outlast={}),
    delta(4, "Right", index=2),
    status(5, "completed", "Kept. ", superseded("Wrong"), "Right", outlast={}),
]


def test_superseded_text_is_taken_back_and_nothing_is_repeated_at_the_end(server, client):
    server.on(CREATE, SUPERSEDING)
    updates = follow(client.start("hi"))
    assert updates == [Text("Kept. "), Text("Wrong"), Superseded(5), Text("Right")]


def test_text_that_is_held_comes_once_without_what_was_superseded(server, client):
    server.on(CREATE, SUPERSEDING)
    assert texts(follow(client.start("hi"), live=False)) == ["Kept. Right"]


def test_another_servers_recovery_is_a_reset(server, client):
    start = [created(), status(1, "in_progress"), delta(2, "Hel"), status(4, "in_progress")]
    server.on(CREATE, [*start, delta(5, "Hello"), status(6, "completed", "Hello")])
    assert follow(client.start("hi")) == [Text("Hel"), Superseded(3, reset=True), Text("Hello")]


def test_a_turn_is_judged_by_its_status_and_not_by_the_events_type(server, client):
    ending = status(2, "cancelled") | {"type": "response.failed"}
    server.on(CREATE, [created(), delta(1, "Hel"), ending, HOLD])
    turn = client.start("hi")
    assert follow(turn) == [Text("Hel")]
    assert turn.response.status == "cancelled"


FAILURE = {"attempt": 1, "code": "provider_error", "message": "Down."}
REOPENED = {"attempt": 2, "errors": [FAILURE]}
RETRIED = [
    created(outlast={}),
    delta(1, "Wrong"),
    status(2, "in_progress", superseded("Wrong"), outlast={}),
    delta(3, "Hel", index=1),
    status(4, "failed", superseded("Wrong"), "Hel", outlast={"errors": [FAILURE]}),
    status(5, "in_progress", superseded("Wrong"), "Hel", outlast=REOPENED),
    delta(6, "lo", index=2),
    status(7, "completed", superseded("Wrong"), "Hel", "lo", outlast=REOPENED),
]


def test_a_replay_reads_past_a_failure_that_was_retried(server, client):
    server.on(FOLLOW, [*RETRIED[:5], DROP], RETRIED[5:])
    turn = client.turn("r1")
    assert Notice("error", "provider_error: Down.") in follow(turn)
    assert (turn.response.status, turn.response.output_text) == ("completed", "Hello")


def test_a_retry_shows_what_was_kept_and_none_of_the_old_troubles(server, client):
    server.on(RETRY, response("in_progress", outlast=REOPENED))
    server.on(FOLLOW, RETRIED)
    assert follow(client.retry("r1")) == [Text("Hel"), Text("lo")]


def test_each_error_is_told_once_and_a_wait_only_while_it_lasts(server, client):
    def waiting(number, until):
        notes = {"errors": [FAILURE], "waiting": {"until": until, "code": "rate_limited"}}
        return status(number, "in_progress", outlast=notes)

    soon = (time.time() + 3600) * 1000
    server.on(FOLLOW, [created(), waiting(1, 5), waiting(2, soon), status(3, "completed")])
    assert [notice.kind for notice in follow(client.turn("r1"))] == ["error", "waiting"]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.data())
def test_whatever_is_superseded_or_seen_early_the_screen_ends_as_the_answer(data):
    items, log, snapshots = [""], [], []
    for number in range(data.draw(st.integers(1, 12))):
        move = data.draw(st.sampled_from(["text", "text", "item", "supersede"]))
        if move == "text":
            text = data.draw(st.text("abé", min_size=1, max_size=3))
            items[-1] += text
            log.append(delta(number, text, len(items) - 1))
        else:
            kept = data.draw(st.integers(0, len(items))) if move == "supersede" else len(items)
            items = items[:kept] + [""] * (len(items) - kept + 1)
            log.append(status(number, "in_progress", *items, outlast={}))
        snapshots.append(response("in_progress", *items, outlast={}))
    at = data.draw(st.integers(0, len(log) - 1))
    log.insert(at, {"type": wire.SNAPSHOT, "response": data.draw(st.sampled_from(snapshots[at:]))})
    place, screen = reading.Place(), ""
    for event in [*log, status(99, "completed", *items, outlast={})]:
        place, updates = reading.read(place, wire.parse_event(event), now_ms=0)
        for update in updates:
            screen = screen + update.text if type(update) is Text else screen[: -update.characters]
    assert screen == "".join(items)
