"""What a provider refuses in earlier history never ends a conversation."""

import pytest

from outlast.core import actions
from outlast.core import events as ev
from outlast.core.messages import (
    File,
    Image,
    Opaque,
    Prompt,
    ProviderWork,
    Reply,
    Text,
    Thought,
    ToolResult,
    prompt,
)
from outlast.core.parts import Annotation, CallFragment, Finish, ModelError, Reasoning, ReasoningEnd
from outlast.core.records import Stop
from tests.core.rig import Rig, call

REFUSED = ModelError("provider_refused", "No.")
BUSY = ModelError("overloaded", "Busy.", transient=True)
THINKS = (Reasoning("old thought"), ReasoningEnd(Opaque("model", {"signature": "stale"})))


def picture(url):
    return Prompt((Text("See"), Image(url)))


def ask(rig, *refused, says=("Fine.",), error=REFUSED):
    """A provider that refuses any request with one of these words. Returns the requests."""
    sent = []
    while isinstance(rig.next(), actions.CallModel):
        sent.append(repr(rig.request().messages))
        if not any(word in sent[-1] for word in refused):
            rig.answer(*says)
            break
        rig.model(error=error)
    return sent


def answered(*given, says=("Fine.",)):
    rig = Rig(given=given)
    rig.answer(*says)
    return rig


def refused(rig, *words):
    ask(rig, *words)
    assert rig.turn.ending.failure.message.startswith("No.")
    return rig


def codes(rig):
    return [error.code for error in rig.turn.errors]


def test_a_refusal_with_nothing_plainer_to_send_fails_at_once():
    rig = answered().then(picture("bad"))
    assert len(ask(rig, "bad")) == 1
    assert rig.turn.ending.failure == ev.Failure("provider_refused", "No.")


@pytest.mark.parametrize("code", ["provider_refused", "unsupported_by_model"])
def test_stale_reasoning_is_left_out_for_good_and_new_reasoning_is_sent(code):
    rig = answered(picture("good"), says=(*THINKS, "A cat.")).then()
    _, plainer = ask(
        rig, "stale", says=(Reasoning("new thought"), "Yes."), error=ModelError(code, "")
    )
    assert "reasoning in earlier replies was left out" in plainer and "good" in plainer
    assert codes(rig) == [code, "history_simplified"]
    (later,) = ask(rig.then(), "stale")
    assert "new thought" in later
    assert later.startswith(plainer.removesuffix(")"))  # or the new reasoning would go stale too


@pytest.mark.parametrize(
    "signed",
    [
        (*THINKS, call()),
        (CallFragment(0, "pay", '{"x": 1}', Opaque("model", {"signature": "stale"})),),
        (ProviderWork("w", "search", output="x", opaque=Opaque("model", {"id": "stale"})), call()),
        ("Paying.", Annotation(opaque=Opaque("model", {"id": "stale"})), call()),
    ],
)
def test_the_running_turns_own_steps_lose_their_signatures_too(signed):
    rig = Rig()
    rig.finish(*rig.start(*signed))
    assert len(ask(rig, "stale", says=(Reasoning("new thought"), call()))) == 2
    rig.finish(*rig.started())
    rig.crash()
    (third_step,) = ask(rig, "stale")
    assert "new thought" in third_step and rig.ending().status == "completed"


@pytest.mark.parametrize("format", [1, 2])
def test_only_the_refused_attachment_goes_and_new_ones_are_sent(format):
    bad = refused(answered(picture("good")).then(picture("bad"), format=format), "bad")
    rig = bad.then(picture("newer"))
    _, plainer = ask(rig, "bad")
    assert all(word in plainer for word in ("good", "newer", "[An image was left out here"))
    (later,) = ask(rig.then(picture("newest")), "bad")
    assert all(word in later for word in ("good", "newer", "newest"))


def test_a_providers_own_call_ids_are_not_reasoning():
    rig = Rig(given=(picture("bad"),))
    rig.finish(*rig.start(CallFragment(0, "pay", '{"x": 1}', Opaque("model", {"id": "own"}))))
    rig.answer("Paid.")
    _, plainer = ask(rig.then(), "bad")
    assert "'own'" in plainer


def test_an_attachment_that_was_once_accepted_goes_too():
    rig = answered(Prompt((File(url="expired"),))).then()
    assert "[A file was left out here" in ask(rig, "expired")[-1]
    assert rig.ending().status == "completed"


def test_a_refused_message_goes_without_the_attachments_that_were_not_at_fault():
    bad = refused(answered(picture("good")).then(prompt("poison")), "poison")
    rig = bad.then()
    sent = ask(rig, "poison")
    assert ["good" in request for request in sent] == [True, False, True]
    (later,) = ask(rig.then(), "poison")
    assert "good" in later and "[A message was left out here" in later


def test_steps_that_did_not_help_are_forgotten_by_a_retry_and_by_later_turns():
    rig = answered(picture("good"), says=(*THINKS, "A cat.")).then()
    sent = ask(rig, "Hi")
    assert len(sent) == 3
    assert rig.turn.ending.failure.message == "No. A plainer history did not help."
    assert all(word in ask(rig.then())[0] for word in ("good", "old thought"))
    rig.record(ev.Retried(0, "local"), ev.Claimed(0, "next"))
    assert ask(rig) == sent[:1]
    assert rig.turn.omitted == []


def test_a_refused_result_fails_its_turn_and_the_next_one_still_knows_that_the_call_ran():
    rig = Rig(given=(prompt("Pay 1"),))
    rig.finish(*rig.start(), output="poison")
    rig = refused(rig, "poison").then()
    ask(rig, "poison")
    assert rig.history() == ["user: Pay 1", 'pay({"x": 1})', "-> ok", "user: Hi", "Fine."]
    assert rig.request().messages[2].output.startswith("This call ran, and succeeded.")


@pytest.mark.parametrize(
    ("word", "kept"), [("Pay 1", 'pay({"x": 1})'), ('"x"', "pay({})"), ("Paying", "pay({})")]
)
def test_whatever_else_a_refused_turn_held_goes_but_never_its_calls(word, kept):
    rig = Rig(given=(prompt("Pay 1"),))
    rig.finish(*rig.start("Paying.", call()))
    rig = refused(rig, word).then()
    ask(rig, word)
    assert rig.history()[-4:] == [kept, "-> ok", "user: Hi", "Fine."]


def test_an_earlier_message_that_no_model_saw_is_suspected_too():
    cancelled = answered().then(prompt("poison"))
    rig = cancelled.then(prompt("innocent"))
    ask(rig, "poison")
    assert rig.ending().status == "completed"


@pytest.mark.parametrize("format", [1, 2])
def test_an_answer_to_a_plainer_history_that_format_1_forgot_vouches_for_nothing(format):
    cancelled = answered().then(prompt("poison"), format=1)
    recovered = cancelled.then(prompt("innocent"), format=1)
    ask(recovered, "poison")
    rig = recovered.then(prompt("more"), format=format)
    ask(rig, "poison")
    assert (rig.ending().status, rig.history()[0]) == ("completed", "user: Hi")


@pytest.mark.parametrize("format", [1, 2])
@pytest.mark.parametrize("stop", ["cancel", "steer"])
def test_half_an_answer_to_a_plainer_history_vouches_for_nothing(format, stop):
    cancelled = answered().then(prompt("poison"), format=format)
    stopped = cancelled.then(prompt("innocent"), format=format)
    while "poison" in repr(stopped.request().messages):
        stopped.model(error=REFUSED)
        stopped.next()
    stopped.stream("Well,")
    stopped.stop = Stop(stop, "local")
    stopped.ending()
    rig = stopped.then(prompt("more"))
    ask(rig, "poison")
    assert (rig.ending().status, rig.history()[0]) == ("completed", "user: Hi")


def test_the_models_own_answer_can_be_what_is_refused():
    rig = refused(answered(says=("poison",)).then(), "poison").then()
    ask(rig, "poison")
    assert rig.ending().status == "completed"


def test_system_messages_outlast_the_users():
    rig = refused(
        Rig(given=(Prompt((Text("Rules"),), "system"), prompt("poison"))), "poison"
    ).then()
    assert "Rules" in ask(rig, "poison")[-1]


def test_the_number_of_requests_is_bounded_and_the_new_message_is_in_each():
    rig = answered(picture("a"), says=(*THINKS, "A cat."))
    for _ in range(5):
        rig = rig.then(picture("b"))
        rig.finish(*rig.start())
        rig.model(error=REFUSED)
        rig = refused(rig.then(picture("c")), "See")
    sent = ask(rig.then(picture("new")), "See")
    assert len(sent) == len(set(sent)) == 7 and all("'new'" in request for request in sent)


def test_a_history_that_the_client_keeps_is_made_plainer_too():
    given = (picture("bad"), Reply((Thought("hm"), Text("A cat."))), picture("new"))
    assert "'new'" in ask(rig := Rig(given=given), "bad")[-1]
    assert rig.ending().status == "completed"


def test_a_clients_refused_result_is_left_out():
    asking = Rig(options=ev.Options(client_tools=(Rig().tools["pay"].spec,)))
    asking.answer(call())
    asking.tools = {}
    asking.ending()
    (left,) = asking.turn.open_calls
    rig = refused(asking.then(ToolResult(left.call.id, "poison")), "poison").then()
    assert "This call ran" in ask(rig, "poison")[-1]


def test_a_branch_from_before_the_step_has_the_whole_history():
    first = answered(picture("good"))
    ask(first.then(), "good")
    assert "good" in ask(first.then())[0]


def test_deleting_an_item_moves_no_omission():
    first = refused(answered().then(prompt("one"), picture("bad"), prompt("two")), "bad")
    second = first.then()
    ask(second, "bad")
    first.record(ev.Forgotten(0, "local", inputs=(0,)))
    past = first.then().past
    past.add(second.turn)
    (later,) = ask(Rig(past=past), "bad")
    assert "two" in later and "one" not in later.replace("None", "")


def test_a_fallback_is_asked_last_and_starts_from_the_whole_history():
    rig = answered(picture("good")).then(models=2)
    assert ["good" in request for request in ask(rig, "Hi")] == [True, False, True, False]
    assert [e.fallback for e in rig.log if isinstance(e, ev.ModelCalled)] == [0, 0, 1, 1]


def test_what_a_fallback_answers_confirms_no_other_models_trial():
    rig = answered(picture("good")).then(models=2, model_retries=0)
    rig.model(error=REFUSED)
    rig.model(error=BUSY)
    assert "good" in ask(rig)[0] and "good" in ask(rig.then())[0]


@pytest.mark.parametrize("format", [1, 2])
def test_a_trial_outlasts_a_crash_and_a_passing_fault(format):
    rig = answered(picture("bad")).then(format=format)
    rig.model(error=REFUSED)
    rig.model(error=BUSY)
    rig.stream("Fi")
    rig.crash()
    assert len(ask(rig, "bad")) == 1 and rig.ending().status == "completed"
    assert all(isinstance(event, ev.Format1Event) for event in rig.log) == (format == 1)


@pytest.mark.parametrize(("word", "kept"), [("last", "first"), ("first", "Hi")])
def test_a_transcript_from_the_client_is_suspected_from_its_end(word, kept):
    note = Rig(given=(prompt("first"), Reply((Text("Yes"),)), prompt("last")))
    rig = note.then()
    assert kept in ask(rig, word)[-1] and rig.ending().status == "completed"


@pytest.mark.parametrize("format", [1, 2])
@pytest.mark.parametrize("earlier", [(), (prompt("1"), Reply((Text("A"),)))])
@pytest.mark.parametrize("bad", [picture("bad"), prompt("bad")])
def test_a_refused_message_that_the_client_sends_again_as_history_goes(earlier, bad, format):
    rules = Prompt((Text("rules"),), "system")
    rig = Rig(given=(rules, *earlier, bad, picture("new")), format=format)
    _, plainer = ask(rig, "bad")
    assert all(word in plainer for word in ("rules", "new", "was left out here"))
    assert rig.ending().status == "completed"


def test_a_clients_instructions_and_all_that_it_adds_to_a_stored_conversation_are_new():
    refused(Rig(given=(Prompt((Text("bad"),), "system"), prompt("Hi"))), "bad")
    refused(answered().then(picture("bad"), prompt("What is this?")), "bad")


def filter_out(rig, word, *opening):
    """A provider whose filter stops the answer to any request with this word."""
    sent = []
    while isinstance(rig.next(), actions.CallModel):
        sent.append(repr(rig.request().messages))
        if word in sent[-1]:
            rig.model(*opening, Finish("content_filter"))
        else:
            rig.answer("Fine.")
    return sent


@pytest.mark.parametrize("opening", [(), ("Hello..",)])
@pytest.mark.parametrize("bad", [picture("bad"), prompt("bad")])
def test_a_message_that_keeps_setting_off_the_filter_is_left_out(bad, opening):
    first = answered(picture("good")).then(bad)
    assert len(filter_out(first, "bad", *opening)) == 1
    assert first.turn.ending.reason == "content_filter"

    rig = first.then()
    filter_out(rig, "bad", *opening)
    assert (rig.turn.ending.status, rig.turn.output_text) == ("completed", "Fine.")
    assert "history_simplified" in codes(rig)
    (later,) = filter_out(rig.then(), "bad")
    assert "good" in later and "was left out here" in later


def test_a_result_that_sets_off_the_filter_is_left_out():
    first = Rig()
    first.finish(*first.start(), "bad")
    filter_out(first, "bad")
    assert "This call ran, and succeeded." in filter_out(first.then(), "bad")[-1]


def test_a_filtered_message_stays_unless_the_filter_stops_the_next_answer_too():
    first = Rig(given=(prompt("lyrics"),))
    filter_out(first, "lyrics")
    second = first.then()
    assert "lyrics" in filter_out(second, "nothing")[-1]
    assert len(filter_out(second.then(prompt("bad")), "bad")) == 1


def test_a_new_message_that_the_filter_stops_too_is_incomplete_and_the_next_is_answered():
    first = Rig(given=(prompt("bad"),))
    filter_out(first, "bad")
    second = first.then(prompt("bad again"))
    assert len(filter_out(second, "bad")) == 2
    assert (second.turn.ending.status, second.turn.ending.reason) == (
        "incomplete",
        "content_filter",
    )
    third = second.then()
    filter_out(third, "bad")
    assert third.turn.ending.status == "completed"
