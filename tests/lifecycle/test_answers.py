import pytest

from tests.lifecycle.answers import says_four


@pytest.mark.parametrize(
    "answer",
    ["4", "2 + 2 = 4.", "2+2=4", "Four.", "It is **4**!", "4, of course", "(four)", "Answer:4\n"],
)
def test_a_standalone_four_is_accepted(answer):
    assert says_four(answer)


@pytest.mark.parametrize(
    "answer",
    [
        *("gpt-4o-mini", "4.1", "4.0", "404", "fourteen", "", "5", "gpt-4", "4-bit", "0.4", "14"),
        *("twenty-four", "-4", "3/4", "4,000", "1,4", "4th", "resp_4", "4:30"),
    ],
)
def test_a_four_inside_something_else_is_not(answer):
    assert not says_four(answer)
