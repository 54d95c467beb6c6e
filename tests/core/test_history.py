from outlast.core import events as ev
from outlast.core.history import Past
from outlast.core.messages import Prompt, Reply, Text, Thought, ToolCall, ToolResult, prompt
from outlast.core.parts import ModelError
from tests.core.rig import Rig

OVERFLOW = ModelError("context_overflow", "Too long.")


def exchanges(count):
    messages = [Prompt((Text("Be brief"),), "system")]
    for n in range(count):
        asks = Reply((ToolCall(f"c{n}", "look", "{}"),))
        messages += [prompt(f"q{n}"), asks, ToolResult(f"c{n}", "x"), Reply((Text(f"a{n}"),))]
    return Past(messages)


def test_orphans_are_dropped_and_reused_ids_are_made_unique():
    asks = Reply((ToolCall("same", "look", "{}"),))
    given = (
        *(ToolResult("nobody", "x"), Reply((Thought("hm"), ToolCall("lost", "pay", "{}")))),
        *(asks, prompt("between"), ToolResult("same", "1"), asks, ToolResult("same", "2")),
    )
    rig = Rig(given=given)
    assert rig.history() == ["look({})", "-> ok", "user: between", "look({})", "-> ok"]
    first, one, _, second, two = rig.request().messages
    assert first.content[0].id == one.call_id != two.call_id == second.content[0].id


def test_a_forgotten_call_takes_its_result_along():
    rig = Rig()
    (call_id,) = rig.start()
    rig.finish(call_id)
    rig.answer("Paid.")
    rig.record(ev.Forgotten(0, "local", inputs=(0,), calls=(call_id,)))
    assert rig.history() == ["Paid."]


def test_an_overflow_drops_the_oldest_exchanges_says_so_and_stops_when_nothing_shrinks():
    rig, firsts = Rig(past=exchanges(4)), []
    for _ in range(3):
        rig.model(error=OVERFLOW)
        rig.next()
        if rig.turn.ending:
            break
        standing, notice, first, *_ = rig.history()
        assert standing == "system: Be brief" and "left out" in notice
        firsts.append(first)
    assert firsts == ["user: q2", "user: q3", "user: Hi"]
    rig.model(error=OVERFLOW)
    assert rig.ending().failure.code == "context_overflow"


def test_later_turns_keep_the_trim():
    rig = Rig(past=exchanges(4))
    rig.model(error=OVERFLOW)
    rig.answer("Hello")
    rig.past.add(rig.turn)
    assert Rig(past=rig.past).history()[2] == "user: q2"


def test_a_huge_result_is_shortened_before_any_exchange_is_dropped():
    rig = Rig(past=exchanges(2))
    rig.finish(*rig.start(), output="x" * 40_000)
    rig.model(error=OVERFLOW)
    rig.next()
    assert rig.history()[1] == "user: q0"
    assert len(rig.request().messages[-1].output) == 20_000


def test_a_request_can_forbid_trimming():
    rig = Rig(past=exchanges(4), options=ev.Options(trim=False))
    rig.model(error=OVERFLOW)
    assert (rig.ending().failure.code, rig.turn.trimmed) == ("context_overflow", None)
