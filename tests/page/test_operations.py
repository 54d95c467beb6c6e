"""The Operations view, as staff use it."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from outlast.models import Usage
from outlast.testing import Call, Error, wait_until
from tests.page.chat import serving

REFUSED = Error(400, "The provider said no.")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    agents = Path(__file__).with_name("scheduled_agents.py")
    with serving(tmp_path_factory.mktemp("operations"), agents=agents) as served:
        permissions = ("chat", "approve", "resolve", "all_owners")
        served.operator_key = served.key("support", *permissions)["secret"]
        yield served


@pytest.fixture
def tab(site, visit):
    for turn in site.api("page/turns")["data"]:
        site.api(f"responses/{turn['id']}/cancel", {})
    tab = visit(site.url)
    tab.sign_in(site.operator_key)
    return tab


def start(site, message, answer, key=None):
    site.play(answer)
    return site.turn(message, key)["id"]


def now(site, turn_id):
    return site.api(f"responses/{turn_id}")


def open_turns(tab):
    tab.page.get_by_role("link", name="Operations").click()
    return tab.page.get_by_role("table", name="Turns").get_by_role("link")


def test_a_filtered_selection_is_retried_but_for_unknown_outcomes_and_refusals(site, tab):
    first = start(site, "First", REFUSED, site.key("acme")["secret"])
    gone = start(site, "<b>Gone</b>", REFUSED)
    unknown = start(site, "Unknown", Call("hang_up"))
    start(site, "Asking", Call("close_account", {"user": "ann"}))
    titles, page = open_turns(tab), tab.page
    everything = ["Asking", "Unknown", "<b>Gone</b>", "First"]
    for label, value, expected in (
        ("Owner", "acme", ["First"]),
        ("Cause", "approval", ["Asking"]),
        ("Agent", "writer", []),
        ("Changed from", "2999-01-01T00:00", []),
        ("Changed until", "2001-01-01T00:00", []),
    ):
        expect(titles).to_have_text(everything)
        page.get_by_label(label, exact=True).fill(value)
        expect(titles if expected else page.get_by_text("No turns match.")).to_have_text(
            expected or "No turns match."
        )
        page.get_by_label(label, exact=True).fill("")
    tab.button("Failed").click()
    expect(titles).to_have_text(everything[1:])

    tab.button("Select all").click()
    expect(page.get_by_text("3 of 3 turns")).to_be_visible()  # a key does not wait for that
    tab.button("Retry…").press("Enter")
    expect(page.get_by_role("group", name="Retry 2 turns?")).to_be_focused()
    expect(page.get_by_role("list", name="Left alone")).to_contain_text("Unknown: A call's outcome")
    tab.check_accessibility()
    assert now(site, first)["status"] == "failed"

    site.api(f"responses/{gone}/cancel", {})
    site.play("Better.")
    page.keyboard.press("Tab")  # the turn that is left alone
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Retried 1 of 2 turns")
    expect(page.get_by_role("list", name="Refused")).to_contain_text("was ended by a cancel")
    wait_until(lambda: now(site, first)["status"] == "completed")
    assert now(site, unknown)["outlast"]["unknown_calls"]


def test_a_cancel_spares_a_turn_whose_outcome_became_unknown_after_the_plan(site, tab):
    changing = start(site, "Changing", REFUSED)
    plain = start(site, "Plain", REFUSED)
    titles, page = open_turns(tab), tab.page
    page.set_viewport_size({"width": 360, "height": 700})
    for title in ("Changing", "Plain"):
        page.get_by_label(f"Select {title}").press("Space")
    tab.button("Cancel…").click()
    expect(page.get_by_role("group", name="Cancel 2 turns?")).to_contain_text("cannot be retried")
    assert page.locator("#operations").evaluate("box => box.scrollWidth <= box.clientWidth")

    site.play(Call("hang_up"))
    site.api(f"responses/{changing}/retry", {})
    wait_until(lambda: now(site, changing)["status"] == "failed")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Cancelled 1 of 2 turns")
    expect(page.get_by_role("list", name="Refused")).to_contain_text("Changing: The turn is now")
    expect(titles).to_have_text(["Changing"])
    assert [now(site, id)["outlast"]["resumable"] for id in (changing, plain)] == [True, False]


def test_a_schedule_is_run_by_hand_and_its_tokens_reach_the_chart(site, tab):
    site.play(["Reconciled.", Usage(input_tokens=9000, output_tokens=2000)])
    page = tab.page
    open_turns(tab)
    page.get_by_role("link", name="Schedules").click()
    row = page.get_by_role("row", name="yearly")
    expect(row).to_contain_text("Never")
    page.once("dialog", lambda dialog: dialog.accept())
    tab.button("Run now: yearly").click()
    wait_until(
        lambda: (site.api("schedules")["data"][0]["last"] or {}).get("status") == "completed"
    )
    expect(row).not_to_contain_text("Never")

    page.get_by_role("link", name="Usage").click()
    tab.button("7 days").click()
    tab.button("Owner").click()
    expect(page.get_by_role("row", name="schedule:yearly")).to_contain_text("9,000")
    bars = page.get_by_role("img", name=re.compile(r"The highest is .*, with 11,\d+ tokens"))
    expect(bars.locator("div")).to_have_count(7)
    tab.check_accessibility()


def test_a_customer_is_not_offered_operations(site, visit):
    tab = visit(f"{site.url}#operations/turns")
    tab.sign_in(site.key("acme")["secret"])
    expect(tab.page.get_by_role("region", name="Operations")).to_contain_text("all_owners")
    expect(tab.page.get_by_role("link", name="Operations")).to_have_count(0)
