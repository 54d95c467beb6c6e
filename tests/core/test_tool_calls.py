import pytest

from outlast.core import actions
from outlast.core import events as ev
from outlast.core.history import Past
from outlast.core.messages import Approval, ToolResult, ToolSpec, prompt
from outlast.core.policy import Verdict
from outlast.core.records import Stop
from tests.core.rig import FakeTool, Rig, call

GUARDED = FakeTool("pay", verdict=Verdict(needs_approval=True))


def running(repeat):
    rig = Rig(FakeTool("pay", repeat))
    (call_id,) = rig.start()
    return rig, call_id


def lose(rig, call_id, stopped=True):
    rig.record(ev.ToolLost(0, call_id, "raised OSError", stopped))


def probe_finds_nothing(rig, call_id):
    assert isinstance(rig.next(), actions.Probe)
    rig.record(ev.ToolProbed(0, call_id))


def needs_a_person(rig):
    return rig.ending().failure.code == "tool_outcome_unknown" and rig.turn.resumable


def test_an_idempotent_tool_runs_again_after_a_crash_and_reports_an_exception():
    rig, call_id = running("idempotent")
    rig.crash(sole=False)
    assert rig.started() == [call_id]
    lose(rig, call_id)
    assert rig.next() == actions.CallModel(0)
    assert rig.turn.calls[call_id].result == ToolResult(
        call_id, "The tool raised OSError.", "error"
    )


def test_a_probed_tool_runs_again_only_if_its_run_has_provably_stopped():
    rig, call_id = running("probe")
    rig.crash(sole=True)
    probe_finds_nothing(rig, call_id)
    assert rig.started() == [call_id]
    rig.crash(sole=False)
    probe_finds_nothing(rig, call_id)
    assert needs_a_person(rig)


def test_a_probe_made_while_the_thread_lived_proves_nothing_later():
    rig, call_id = running("probe")
    lose(rig, call_id, stopped=False)
    probe_finds_nothing(rig, call_id)
    rig.crash(sole=True)
    assert isinstance(rig.next(), actions.Probe)


def test_a_probed_tool_that_keeps_raising_runs_twice():
    rig, call_id = running("probe")
    lose(rig, call_id)
    probe_finds_nothing(rig, call_id)
    assert rig.started() == [call_id]
    lose(rig, call_id)
    probe_finds_nothing(rig, call_id)
    assert needs_a_person(rig)


def test_a_failed_probe_is_no_licence_to_run():
    rig, call_id = running("probe")
    rig.crash()
    rig.record(ev.ToolProbed(0, call_id, error="OSError"))
    assert needs_a_person(rig)


@pytest.mark.parametrize(
    ("then", "today"),
    [("never", "never"), ("never", "idempotent"), ("idempotent", "never"), ("probe", "idempotent")],
)
def test_a_repeat_needs_both_the_recorded_policy_and_todays(then, today):
    rig, _ = running(then)
    rig.tools["pay"].repeat = today
    rig.crash()
    assert needs_a_person(rig)


def test_the_turn_fails_once_running_siblings_have_ended_and_starts_nothing_more():
    rig = Rig(FakeTool("pay"), FakeTool("alone", parallel=False))
    first, second = rig.start(call(), call(index=1), call("alone", index=2))
    lose(rig, first)
    assert rig.next() == actions.AwaitTools()
    rig.finish(second)
    assert needs_a_person(rig)
    assert [call.id for call in rig.turn.unknown_calls] == [first]


def test_one_rerun_permits_one_run():
    rig, call_id = running("never")
    rig.crash()
    rig.ending()
    rig.record(ev.Retried(0, "local", (call_id,)), ev.Claimed(0, "next"))
    assert rig.started() == [call_id]
    rig.crash()
    assert needs_a_person(rig)


def test_a_late_result_leaves_nothing_to_resolve():
    rig, call_id = running("never")
    lose(rig, call_id, stopped=False)
    rig.ending()
    rig.record(ev.ToolFinishedLate(0, ToolResult(call_id, "paid")))
    assert rig.turn.unknown_calls == []
    assert rig.history()[-1] == "-> ok"


def test_a_tool_that_opts_out_runs_alone_and_in_order():
    rig = Rig(FakeTool("pay"), FakeTool("alone", parallel=False))
    rig.answer(call(), call("alone", index=1), call(index=2), call(index=3))
    waves = []
    for _ in range(3):
        waves.append(rig.started())
        assert rig.next() == actions.AwaitTools()
        for call_id in waves[-1]:
            rig.finish(call_id)
    assert [[call_id[-1] for call_id in wave] for wave in waves] == [["0"], ["1"], ["2", "3"]]


def test_a_call_that_has_not_started_meets_todays_approval_rule():
    rig = Rig()
    rig.answer(call())
    rig.tools["pay"] = GUARDED
    rig.crash()
    assert rig.ending().status == "completed"
    assert [left.to for left in rig.turn.open_calls] == ["approver"]


def test_a_cancel_closes_every_call_and_a_steer_waits_for_running_ones():
    for kind, first_result in [("cancel", "-> unknown"), ("steer", "-> ok")]:
        rig = Rig(FakeTool("pay", parallel=False))
        (first,) = rig.start(call(), call(index=1))
        rig.stop = Stop(kind, "ann")
        if kind == "steer":
            assert rig.next() == actions.AwaitTools()
            rig.finish(first)
        assert rig.ending().by == "ann"
        assert rig.history()[-2:] == [first_result, "-> skipped"]


@pytest.mark.parametrize(("kind", "status"), [("cancel", "cancelled"), ("steer", "incomplete")])
def test_partial_text_stays_in_the_history_of_a_stopped_turn(kind, status):
    rig = Rig()
    rig.stream("Your or", call(arguments="{"))
    rig.stop = Stop(kind, "ann")
    assert rig.ending().status == status
    assert rig.history() == ["user: Hi", "Your or"]


def asked():
    """A past that left two approvals and a client's call open, beside one that ran."""
    options = ev.Options(client_tools=(ToolSpec("ask", "", {}),))
    rig = Rig(GUARDED, FakeTool("look"), options=options)
    rig.finish(*rig.start(call(), call(index=1), call("ask", index=2), call("look", index=3)))
    assert rig.ending().status == "completed"
    past = Past()
    past.add(rig.turn)
    return past, [left.call.id for left in past.open_calls]


def test_answers_run_the_approved_call_and_reach_the_model_in_pairs():
    past, (yes, no, client) = asked()
    given = (Approval(yes, True), Approval(no, False), ToolResult(client, "blue"))
    rig = Rig(GUARDED, given=given, past=past)
    rig.finish(yes)
    assert [e.call_id for e in rig.log if isinstance(e, ev.ToolStarted)] == [yes]
    assert rig.history()[5:] == ["-> ok", "-> denied", "-> ok", "-> ok"]


def test_answering_some_calls_leaves_the_others_open():
    past, (yes, *others) = asked()
    rig = Rig(GUARDED, given=(Approval(yes, True),), past=past)
    rig.finish(yes)
    assert rig.ending().status == "completed"
    assert [left.call.id for left in rig.turn.open_calls] == others


def test_a_new_message_closes_open_calls():
    past, _ = asked()
    rig = Rig(GUARDED, given=(prompt("Never mind"),), past=past)
    assert rig.history()[5:] == [*["-> skipped"] * 3, "-> ok", "user: Never mind"]
