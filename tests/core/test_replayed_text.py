import random

import pytest

from outlast.core.messages import Opaque
from outlast.core.parts import Reasoning, ReasoningEnd
from tests.core.rig import Rig, call

P = "Your order"
# N, whether P was whole, what is newly shown, the final answer, whether P is superseded
TABLE = [
    ("Your order", False, "", P, False),
    ("Your order", True, "", P, False),
    ("Your order is late", False, " is late", "Your order is late", False),
    ("Your order is late", True, " is late", "Your order is late", False),
    ("Your", True, "", P, False),
    ("", True, "", P, False),
    ("Your", False, "Your", "Your", True),
    ("", False, "", "", True),
    ("Your parcel", False, "Your parcel", "Your parcel", True),
    ("Your parcel", True, "Your parcel", "Your parcel", True),
]


def split(text, rng):
    cuts = sorted(rng.choices(range(len(text) + 1), k=rng.randrange(6)))
    return [text[a:b] for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True)]


def dropped(rig, parts):
    rig.model(*parts)


def crashed(rig, parts):
    rig.stream(*parts)
    rig.crash()


@pytest.mark.parametrize("interruption", [dropped, crashed])
@pytest.mark.parametrize(("new", "whole", "shown", "final", "superseded"), TABLE)
def test_the_table_holds_however_deltas_are_split(
    interruption, new, whole, shown, final, superseded
):
    for seed in range(30):
        rng, rig = random.Random(seed), Rig()
        interruption(rig, split(P, rng) + [call(arguments='{"x')] * whole)
        assert rig.answer(*split(new, rng)) == shown
        assert rig.ending().status == "completed"
        assert rig.turn.output_text == final
        assert rig.turn.items[0].superseded is superseded
        assert rig.history() == ["user: Hi", final][: 1 + bool(final)]


@pytest.mark.parametrize(
    ("new", "shown", "final"), [(n, shown, final) for n, whole, shown, final, _ in TABLE if whole]
)
def test_the_table_holds_where_a_new_step_replaces_a_cut_one(new, shown, final):
    rig = Rig()
    rig.answer(P, call(arguments='{"x'))
    assert rig.history() == ["user: Hi", P, "pay({})", "-> error"]
    assert rig.answer(*new) == shown
    assert rig.turn.output_text == final
    assert rig.history() == ["user: Hi", "pay({})", "-> error", final]


def test_an_open_item_is_extended_and_a_closed_one_gets_a_new_item():
    rig = Rig()
    rig.model("One")
    rig.model("One two")
    rig.answer(Reasoning("hm"), "One two three")
    assert [item.text for item in rig.turn.items] == ["One two", "hm", " three"]
    assert rig.history() == ["user: Hi", "<hm>", "One two three"]


def test_text_that_spans_items_is_matched_as_one_segment():
    rig = Rig()
    rig.model("One")
    rig.model(Reasoning("hm"), "One two")
    assert rig.answer("One twelve") == "One twelve"
    assert rig.turn.output_text == "One twelve"


def test_the_first_segment_that_departs_is_superseded_with_all_later_ones():
    rig = Rig()
    rig.model("A1 ", Reasoning("r"), "B1 ", Reasoning("r"), "C1")
    assert rig.answer("A1 ", Reasoning("s"), "B2 ", Reasoning("s"), "C1") == "B2 C1"
    assert rig.turn.output_text == "A1 B2 C1"


def test_text_after_a_tool_call_is_not_shown_again():
    rig = Rig()
    rig.model("Before. ", call(), "After")
    assert rig.answer("Before. ", call(), "After it.") == " it."


def test_held_text_of_a_second_interrupted_call_changes_nothing():
    rig = Rig()
    rig.model(P)
    assert rig.model("Your") == ""
    assert rig.answer("Your order is late") == " is late"


def test_a_later_step_may_say_the_same_words_again():
    rig = Rig()
    rig.finish(*rig.start("Paying.", call()))
    assert rig.answer("Paying.") == "Paying."


def test_unfinished_reasoning_is_superseded_and_never_sent():
    rig = Rig()
    rig.stream(Reasoning("half a th"))
    rig.crash()
    signature = Opaque("anthropic", {"signature": "s"})
    rig.answer(Reasoning("whole"), ReasoningEnd(signature), call())
    rig.crash()
    rig.finish(*rig.started())
    assert [item.superseded for item in rig.turn.items] == [True, False]
    thought, _ = rig.request().messages[1].content
    assert (thought.text, thought.opaque) == ("whole", signature)


def test_a_prefill_continues_in_mid_word():
    rig = Rig()
    rig.prefill = True
    rig.model("Your or")
    assert rig.request().prefill == "Your or"
    assert rig.answer("der") == "der"
    assert [item.text for item in rig.turn.items] == [P]


@pytest.mark.parametrize("parts", [[Reasoning("hm"), "Your"], ["Your", call(arguments="{")]])
def test_nothing_is_prefilled_after_reasoning_or_a_tool_call(parts):
    rig = Rig()
    rig.prefill = True
    rig.model(*parts)
    assert rig.request().prefill == ""


def test_a_split_surrogate_pair_is_joined_and_a_lone_half_is_replaced():
    assert Rig().answer("a\ud83d", "\ude00b\x00", "\udc00c") == "a😀b\x00\ufffdc"
