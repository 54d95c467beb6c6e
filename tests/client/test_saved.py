import json
import shutil

import pytest

from outlast.client import Busy, Client, ContactLost, StateError, Text, turn
from tests.client.scripted import (
    CANCEL,
    CREATE,
    DROP,
    FOLLOW,
    HOLD,
    SNAPSHOT,
    answer,
    created,
    delta,
    refusal,
    response,
    status,
)


@pytest.fixture
def state_file(tmp_path):
    return lambda: next(tmp_path.glob("home/saved/responses/*.json"))


@pytest.fixture
def saved(state_file):
    return lambda: json.loads(state_file().read_text())["turns"][-1]


def cursors_while_following(client, saved, **options):
    cursors = []
    client.start("hi").follow(lambda update: cursors.append(saved()["place"]["cursor"]), **options)
    return cursors


def test_the_cursor_is_saved_every_64_events_and_at_each_change_of_status(
    server, client, saved, monkeypatch
):
    monkeypatch.setattr(turn, "SAVE_EVERY_S", 3600)
    deltas = [delta(number, "x") for number in range(2, 140)]
    server.on(CREATE, [created("queued"), status(1, "in_progress"), *deltas, status(140, "failed")])
    assert sorted(set(cursors_while_following(client, saved))) == [1, 65, 129]
    assert (saved()["status"], saved()["place"]["cursor"]) == ("failed", 140)


def test_the_cursor_is_saved_when_time_is_up_but_only_after_rendering(
    server, client, saved, monkeypatch
):
    monkeypatch.setattr(turn, "SAVE_EVERY_S", 0)
    server.on(CREATE, [created(), delta(1, "a"), delta(2, "b"), status(3, "completed", "ab")])
    assert cursors_while_following(client, saved) == [0, 1]


def test_the_cursor_does_not_pass_text_that_is_being_held(server, client, saved, monkeypatch):
    monkeypatch.setattr(turn, "SAVE_EVERY_S", 0)
    server.on(CREATE, answer("held"))
    assert cursors_while_following(client, saved, live=False) == [0]
    assert saved()["place"]["cursor"] == 2


def test_text_that_could_not_be_rendered_comes_again(server, client):
    def broken(update):
        raise BrokenPipeError

    server.on(CREATE, answer("once"))
    server.on(FOLLOW, answer("once"))
    with pytest.raises(BrokenPipeError):
        client.start("hi").follow(broken)
    updates = []
    client.resume().follow(updates.append)
    assert updates == [Text("once")]


def test_resuming_a_turn_that_was_read_to_its_end_shows_nothing_and_does_not_wait(
    server, client, waits
):
    server.on(CREATE, answer("seen"))
    server.on(FOLLOW, [])
    server.on(SNAPSHOT, response("completed", "seen"))
    client.start("hi").follow()
    updates = []
    assert client.resume().follow(updates.append).output_text == "seen"
    assert updates == waits == []


def test_a_failure_to_save_stops_reconnecting_and_is_kept_beside_the_stream_error(
    server, client, tmp_path
):
    server.on(CREATE, [created(), delta(1, "a"), DROP])
    started = client.start("hi", background=True)
    shutil.rmtree(tmp_path / "home")
    (tmp_path / "home").touch()
    with pytest.raises(ContactLost, match=r"connection broke.*Not reconnecting"):
        started.follow()
    assert "Could not save state" in str(started.save_error)
    assert server.got(FOLLOW) == []


def test_a_plain_turn_reconnects_with_no_writable_state(server, client, tmp_path):
    (tmp_path / "home").touch()
    server.on(CREATE, [created(), DROP])
    server.on(FOLLOW, answer("done"))
    assert client.start("hi").follow().output_text == "done"


def test_a_new_turn_replaces_the_saved_one_at_acceptance_and_for_good(server, client):
    server.on(CREATE, answer("old"), [created(id="r2"), HOLD])
    old = client.start("one")
    client.start("two", if_busy="steer").detach()
    assert client.saved_id() == "r2"
    old.follow()
    assert client.saved_id() == "r2"


def test_a_refused_message_leaves_the_saved_turn(server, client):
    server.on(CREATE, answer("old"), refusal(409, code="conversation_locked"))
    client.start("one").follow()
    with pytest.raises(Busy):
        client.start("two")
    assert client.saved_id() == "r1"


def test_a_replay_does_not_move_the_cursor_back(server, client, saved):
    server.on(CREATE, answer("seen"))
    server.on(FOLLOW, [created(), DROP])
    client.start("hi").follow()
    with pytest.raises(ContactLost):
        client.turn("r1").follow()
    assert (saved()["status"], saved()["place"]["cursor"]) == ("completed", 2)


def test_each_agent_and_endpoint_has_its_own_conversation(server, client, tmp_path):
    server.on(CREATE, answer("a", conversation={"id": "c1"}), answer("b", id="r2"))
    client.start("1").follow()
    client.start("2", agent="bank").follow()
    client.start("3").follow()
    client.start("4", agent="shop").follow()
    client.start("5", agent="shop", new=True).follow()
    fields = ("model", "conversation", "previous_response_id")
    assert [tuple(map(request.body.get, fields)) for request in server.got(CREATE)] == [
        (None, None, None),
        ("bank", None, None),
        ("bank", None, "r2"),
        ("shop", "c1", None),
        ("shop", None, None),
    ]
    with pytest.raises(StateError, match="no saved turn"):
        Client("http://127.0.0.1:1/v1", home=tmp_path / "home").saved_id()


def test_background_work_blocks_a_message_only_while_the_server_says_it_runs(server, client):
    server.on(CREATE, [created("queued"), HOLD], answer("next", id="r2"))
    server.on(SNAPSHOT, response("in_progress"), response("completed"))
    client.start("one", background=True).detach()
    with pytest.raises(Busy, match="r1 is still in_progress"):
        client.start("two")
    assert client.start("two").follow().output_text == "next"


@pytest.mark.parametrize("confirmed", ["in_progress", "cancelled", "completed"])
def test_a_cancel_saves_the_status_that_the_server_gave(server, client, saved, confirmed):
    server.on(CREATE, [created("queued"), HOLD])
    server.on(CANCEL, response(confirmed))
    client.start("hi", background=True).detach()
    client.cancel("r1")
    assert saved()["status"] == confirmed


@pytest.mark.parametrize(
    ("content", "complaint"),
    [("{", "damaged"), ('{"version": 1}', "damaged"), ('{"version": 2}', "newer Outlast")],
)
def test_unusable_state_is_named_and_left_alone(server, client, state_file, content, complaint):
    server.on(CREATE, answer("a"))
    client.start("hi").follow()
    state_file().write_text(content)
    with pytest.raises(StateError, match=complaint):
        client.start("again")
    assert client.start("again", new=True).follow().status == "completed"
    assert state_file().read_text() == content


def test_the_state_holds_no_key_and_no_text(server, tmp_path, state_file):
    server.on(CREATE, answer("private answer"))
    Client(server.url, api_key="private-key", home=tmp_path / "home").start("private").follow()
    assert "private" not in state_file().read_text()
