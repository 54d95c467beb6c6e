import json
import signal

import pytest

from tests.cli.command import finish
from tests.client.scripted import (
    CANCEL,
    CREATE,
    DROP,
    FOLLOW,
    HOLD,
    MODELS,
    OUTLAST_MODELS,
    SNAPSHOT,
    Reply,
    answer,
    created,
    delta,
    event,
    refusal,
    response,
    status,
    superseded,
)

CTRL_C = "\x03"
CALL = {"type": "mcp_call", "id": "call_1", "name": "look_up", "arguments": '{"order": 17}'}
DONE = CALL | {"status": "completed", "output": "shipped"}
SUPERSEDING = [
    created(outlast={}),
    delta(1, "Wrong"),
    status(2, "in_progress", superseded("Wrong"), outlast={}),
    delta(3, "Right", index=1),
    status(4, "completed", superseded("Wrong"), "Right", outlast={}),
]


def test_the_answer_goes_to_stdout_and_tool_activity_to_stderr(server, outlast):
    tool = [
        event(1, "output_item.added", item=CALL | {"arguments": ""}),
        event(2, "mcp_call_arguments.done", name="look_up", arguments=CALL["arguments"]),
        event(3, "output_item.done", item=DONE),
    ]
    server.on(CREATE, [created(), *tool, delta(4, "Yes."), status(5, "completed", DONE, "Yes.")])
    result = outlast("invoke", "shop", "Shipped?")
    assert (result.returncode, result.stdout) == (0, "Yes.\n")
    assert result.stderr == '> look_up {"order": 17}\n< look_up completed: shipped\n'
    body = server.got(CREATE)[0].body
    assert body == {"input": "Shipped?", "model": "shop", "stream": True, "store": True}


def test_the_conversation_continues_until_new_starts_another(server, outlast):
    server.on(CREATE, answer("Hello."))
    for words in (["one"], ["two"], ["three", "--new"]):
        assert outlast("invoke", *words).returncode == 0
    parents = [request.body.get("previous_response_id") for request in server.got(CREATE)]
    assert parents == [None, "r1", None]


@pytest.mark.parametrize("words", [[], ["shop", "-"], ["shop"], ["shop", "--file", "message.txt"]])
def test_the_message_may_come_from_stdin_or_a_file_as_windows_saves_it(server, outlast, words):
    saved = "Café\r\nbill\r\n".encode("utf-8-sig")
    (outlast.folder / "message.txt").write_bytes(saved)
    server.on(MODELS, OUTLAST_MODELS)
    server.on(CREATE, answer("Hello."))
    assert outlast("invoke", *words, stdin=saved).returncode == 0
    body = server.got(CREATE)[0].body
    assert (body.get("model"), body["input"]) == ("shop" if words else None, "Café\nbill")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "message is empty"),
        (["--file", "missing.txt"], "missing.txt: No such file"),
        (["--file", "wide.txt"], "Save it as UTF-8"),
        (["caf\udce9"], "not valid UTF-8"),
        (["shop", "hi", "--resume"], "take no message"),
        (["--resume", "--cancel"], "--resume cannot be combined with --cancel"),
        (["hi", "--no-wait"], "--no-wait needs --resumable"),
        (["hi", "--steer", "--queue"], "--steer cannot be combined with --queue"),
        (["shop", "--resume"], "no saved turn of shop"),
    ],
)
def test_misuse_exits_2_and_sends_nothing(server, outlast, words, complaint):
    (outlast.folder / "wide.txt").write_text("hi", encoding="utf-16")
    result = outlast("invoke", *words)
    assert (result.returncode, result.stdout, server.requests) == (2, "", [])
    assert complaint in result.stderr


def test_a_stream_dropped_after_event_3_reopens_there_and_shows_only_event_4(server, outlast):
    server.on(CREATE, [created(), delta(1, "<1>"), delta(2, "<2>"), delta(3, "<3>"), DROP])
    replay = [delta(2, "<2>"), delta(3, "<3>"), delta(4, "<4>")]
    server.on(FOLLOW, [*replay, status(5, "completed", "<1><2><3><4>")])
    with outlast.terminal("invoke", "hi") as terminal:
        assert terminal.drive({}) == 0
        before, notice, after = terminal.screen.splitlines()
    assert (before, after, server.cursors) == ("<1><2><3>", "<4>", ["3"])
    assert "Trying again in 1 s" in notice


def test_a_terminal_marks_superseded_text_and_does_not_repeat_the_answer(server, outlast):
    server.on(CREATE, SUPERSEDING)
    with outlast.terminal("invoke", "hi") as terminal:
        assert terminal.drive({}) == 0
        wrong, mark, right = terminal.screen.splitlines()
    assert (wrong, right) == ("Wrong", "Right")
    assert "the last 5 characters shown above are superseded" in mark


def test_a_script_gets_the_answer_and_never_superseded_text(server, outlast):
    server.on(CREATE, SUPERSEDING)
    assert outlast("invoke", "hi").stdout == "Right\n"
    result = json.loads(outlast("invoke", "hi", "--json").stdout)
    assert (result["id"], result["status"], result["output_text"]) == ("r1", "completed", "Right")


def test_no_escape_from_a_model_tool_or_server_reaches_the_terminal(server, outlast):
    wipe = "\x1b[2J\x9b2J\r\x08"
    tool = event(1, "output_item.done", item=DONE | {"name": wipe, "output": wipe})
    error = {"code": "x", "message": wipe}
    text = [delta(2, "a\x1b"), delta(3, wipe[1:])]
    server.on(CREATE, [created(), tool, *text, status(4, "failed", "a" + wipe, error=error)])
    with outlast.terminal("invoke", "hi") as terminal:
        assert terminal.drive({}) == 1
        assert terminal.screen.count(r"\x1b[2J\x9b2J") == 4
    assert outlast("invoke", "hi").stdout == f"a{wipe}\n"


def test_ctrl_c_cancels_a_plain_turn(server, outlast):
    server.on(CREATE, [created(), delta(1, "Once upon"), HOLD])
    server.on(CANCEL, response("cancelled", "Once upon"))
    with outlast.terminal("invoke", "hi") as terminal:
        terminal.wait_for("Once upon")
        terminal.send(CTRL_C)
        assert terminal.drive({}) == 130
        assert "r1: cancelled" in terminal.screen


def test_ctrl_c_only_detaches_from_a_resumable_turn_and_resume_shows_the_rest(server, outlast):
    server.on(CREATE, [created(), delta(1, "Once upon"), HOLD])
    server.on(FOLLOW, [delta(2, " a time"), status(3, "completed", "Once upon a time")])
    with outlast.terminal("invoke", "hi", "--resumable") as terminal:
        terminal.wait_for("Once upon")
        terminal.send(CTRL_C)
        assert terminal.drive({}) == 130
        assert "outlast invoke --resume" in terminal.screen
    assert server.got(CREATE)[0].body["background"] is True
    result = outlast("invoke", "shop", "--resume")
    assert (result.returncode, result.stdout) == (0, " a time\n")
    assert (server.cursors, server.got(CANCEL)) == (["1"], [])


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_redirected_output_adds_up_to_the_answer_across_an_interruption(server, outlast, stop):
    start = [created(), delta(1, "Once upon"), event(2, "output_item.added", item=CALL)]
    server.on(CREATE, [*start, HOLD])
    server.on(FOLLOW, [*start, delta(3, " a time"), status(4, "completed", "Once upon a time")])
    with outlast.start("invoke", "hi", "--resumable") as process:
        assert b"look_up" in process.stderr.readline()
        process.send_signal(stop)
        first = finish(process)
    assert first.stdout + outlast("invoke", "--resume").stdout == "Once upon a time\n"


def test_no_wait_prints_the_id_and_leaves_buffered_output_to_resume(server, outlast):
    events = [created("queued"), delta(1, "Buffered"), status(2, "completed", "Buffered")]
    server.on(CREATE, ["".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()])
    server.on(FOLLOW, events[1:])
    result = outlast("invoke", "hi", "--resumable", "--no-wait")
    assert (result.returncode, result.stdout) == (0, "r1\n")
    assert "r1: queued" in result.stderr
    assert "Buffered" not in result.stderr
    assert (outlast("invoke", "--resume").stdout, server.cursors) == ("Buffered\n", ["0"])


def test_without_writable_state_only_resumable_is_refused(server, outlast):
    outlast.home.touch()
    server.on(CREATE, answer("Hello."))
    refused = outlast("invoke", "hi", "--resumable")
    assert (refused.returncode, server.requests) == (2, [])
    assert "OUTLAST_HOME" in refused.stderr
    plain = outlast("invoke", "hi")
    assert (plain.returncode, plain.stdout) == (0, "Hello.\n")


def test_a_failure_to_save_is_reported_beside_the_stream_error(server, outlast):
    def break_the_state():
        outlast.home.rename(outlast.folder / "gone")
        outlast.home.touch()

    server.on(CREATE, [created(), HOLD])
    server.on(FOLLOW, [break_the_state, delta(1, "a"), DROP])
    outlast("invoke", "hi", "--resumable", "--no-wait")
    result = outlast("invoke", "--resume")
    assert (result.returncode, server.cursors) == (3, ["0"])
    assert "Could not save state" in result.stderr
    assert "connection broke" in result.stderr


def test_background_work_refuses_a_plain_invoke_until_it_is_cancelled(server, outlast):
    server.on(CREATE, [created("queued"), HOLD], answer("Next.", id="r2"))
    server.on(SNAPSHOT, response("in_progress"))
    server.on(CANCEL, refusal(500), response("in_progress"), response("cancelled"))
    outlast("invoke", "hi", "--resumable", "--no-wait")
    assert [outlast("invoke", "--cancel").returncode for _ in range(2)] == [3, 3]
    refused = outlast("invoke", "shop", "again")
    assert (refused.returncode, len(server.got(CREATE))) == (2, 1)
    assert "outlast invoke shop --resume" in refused.stderr
    assert "outlast invoke shop --cancel" in refused.stderr
    assert outlast("invoke", "shop", "--cancel").returncode == 0
    assert outlast("invoke", "again").stdout == "Next.\n"
    assert server.got(CREATE)[1].body["previous_response_id"] == "r1"


@pytest.mark.parametrize("how", ["steer", "queue"])
def test_steer_and_queue_reach_a_busy_conversation(server, outlast, how):
    server.on(CREATE, [created(conversation={"id": "c1"}), HOLD], answer("Next.", id="r2"))
    outlast("invoke", "hi", "--resumable", "--no-wait")
    assert outlast("invoke", "again", f"--{how}").stdout == "Next.\n"
    body = server.got(CREATE)[1].body
    assert (body["if_busy"], body["conversation"]) == (how, "c1")


def test_a_conversation_that_is_gone_points_to_new(server, outlast):
    server.on(CREATE, answer("Hello."), refusal(404, "No such response."))
    outlast("invoke", "hi")
    result = outlast("invoke", "again")
    assert result.returncode == 2
    assert "--new" in result.stderr


def test_an_invocation_is_polled_shown_and_cancelled(server, outlast):
    running = Reply(202, {"status": "in_progress"}, {"x-agent-invocation-id": "i1"})
    server.on("POST /invocations", running)
    done = {"id": "i1", "status": "completed", "output": "Hello.", "error": None}
    server.on("GET /invocations/i1", running, refusal(503, retry_after="0"), done)
    server.on("POST /invocations/i1/cancel", {"id": "i1", "status": "cancelled"})
    protocol = ("--protocol", "invocations")
    result = outlast("invoke", "shop", "hi", *protocol)
    assert (result.returncode, result.stdout) == (0, "Hello.\n")
    assert (server.requests[0].query, server.requests[0].body) == (
        {"agent": "shop"},
        {"input": "hi"},
    )
    assert outlast("responses", "show", *protocol).stdout == "Hello.\n"
    cancelled = outlast("responses", "cancel", *protocol)
    assert (cancelled.returncode, cancelled.stderr) == (0, "i1: cancelled\n")


def test_another_servers_invocation_is_free_form_both_ways(server, outlast):
    server.on("POST /invocations", {"status": "shipped", "order": 17})
    result = outlast("invoke", '{"order": 17}', "--protocol", "invocations")
    assert server.requests[0].body == {"order": 17}
    assert (result.returncode, json.loads(result.stdout)) == (0, {"status": "shipped", "order": 17})


def test_a_failed_invocation_exits_1_with_its_error(server, outlast):
    failed = {"id": "i1", "status": "failed", "output": None, "error": {"message": "Down."}}
    server.on("POST /invocations", failed)
    result = outlast("invoke", "hi", "--protocol", "invocations")
    assert (result.returncode, result.stdout, result.stderr) == (1, "", "i1: failed (Down.)\n")
