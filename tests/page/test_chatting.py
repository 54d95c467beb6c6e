"""Sending, reading, stopping, steering and approving, in a browser against a real host."""

from playwright.sync_api import expect

from outlast.testing import Call, Error, Gate, Reasoning, Usage

MARKDOWN = """## Order 17

A **blue** teapot &amp; [its receipt][receipt].

| Item | Price |
|---|--:|
| Teapot | 24 |

1. Pack it
2. Send it

```python
print("<b>")
```

[receipt]: https://shop.example/17
"""
HIDE = """hidden => {
    Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
    document.dispatchEvent(new Event("visibilitychange"));
}"""


def test_an_answer_streams_with_its_reasoning_tools_markdown_and_usage(site, tab, visit):
    gate = Gate()
    site.play(
        [Reasoning("I should look."), Call("look_up", {"order": 17})],
        [*MARKDOWN[:100], gate, *MARKDOWN[100:], Usage(1200, 34, cached_tokens=1000)],
    )
    tab.say("Where is order 17?")
    expect(tab.answers.locator("strong")).to_have_text("blue")
    expect(tab.page.get_by_text("I should look.")).to_be_hidden()
    expect(tab.page.get_by_role("status")).not_to_contain_text("teapot")
    tool = tab.page.locator(".tool")
    tool.locator("summary").click()
    gate.open()
    tab.wait_until("completed")

    expect(tool.locator("pre").last).to_have_text("A blue teapot, 24 euros")
    expect(tool.locator("pre").last).to_be_visible()
    expect(tool.locator("summary")).to_be_focused()
    assert tool.locator(".tool-facts").inner_text().startswith("Done · ")
    expect(tab.answers.locator("p")).to_have_text("A blue teapot & its receipt.")
    expect(tab.answers.get_by_role("link")).to_have_attribute("href", "https://shop.example/17")
    expect(tab.answers.get_by_role("cell")).to_have_text(["Teapot", "24"])
    expect(tab.answers.locator("pre")).to_have_text('print("<b>")')
    expect(tab.page.locator(".usage")).to_contain_text("1,200 in (1,000 cached), 34 out")
    expect(tab.page.get_by_role("status")).to_contain_text("shop answered")
    assert tab.timeline()[2] == "look_up Ran"
    tab.check_accessibility()

    other = visit(tab.page.url)
    other.wait_until("completed")
    assert other.answers.inner_html() == tab.answers.inner_html()


def test_stop_keeps_the_partial_answer_and_the_conversation_goes_on(site, tab):
    site.play(["Once upon", Gate()], "Fine.")
    tab.say("A story")
    expect(tab.answers).to_have_text("Once upon")
    tab.button("Stop").click()
    expect(tab.turns).to_contain_text("Stopped by local.")
    tab.say("Never mind")
    expect(tab.answers).to_have_text(["Once upon", "Fine."])


def test_a_steer_passes_the_queue_and_a_queued_message_can_be_removed(site, tab):
    site.play(["Slowly", Gate()], "Steered.", "Queued.")
    tab.say("First")
    expect(tab.answers).to_have_text("Slowly")
    tab.say("Later")
    tab.say("Never")
    queued = tab.page.locator(".queued")
    expect(queued).to_have_count(2)
    tab.check_accessibility()
    tab.button("Remove").last.click()
    expect(queued).to_have_count(1)
    tab.box.fill("Now")
    tab.button("Steer").click()

    expect(tab.answers).to_have_text(["Slowly", "Steered.", "Queued."])
    expect(tab.page.locator(".message p")).to_have_text(["First", "Now", "Later"])
    expect(tab.turns.first).to_contain_text("Steered by the next message.")


def test_calls_wait_for_approval_and_only_the_approved_one_runs(site, tab):
    site.play([Call("close_account", {"user": user}) for user in ("ada", "bob")], "One is closed.")
    tab.say("Close both")
    asking = tab.page.get_by_role("group", name="Approval for close_account")
    expect(asking).to_have_count(2)
    tab.check_accessibility()
    assert site.effects == []
    tab.button("Approve").first.dblclick()
    expect(asking).to_have_count(1)
    expect(asking).to_contain_text("bob")
    asking.get_by_role("textbox").fill("He has paid.")
    tab.button("Deny").click()

    expect(tab.answers).to_have_text("One is closed.")
    assert site.effects == ["close ada"]
    assert "He has paid." in site.provider.requests[-1]["messages"][-1]["content"]
    assert "close_account Did not run: denied" in tab.timeline()
    expect(tab.page.locator(".message")).to_have_count(1)


def test_the_chosen_agent_answers_and_its_checkpoint_shows_as_a_diff(site, tab):
    site.play(Call("write", {"text": "milk\n"}), "Noted.", Call("write", {"text": "tea\n"}), "Ok.")
    tab.page.get_by_role("radio", name="writer").check()
    tab.check_accessibility()
    tab.say("Note milk")
    tab.wait_until("completed")
    tab.say("No, tea")
    expect(tab.button("Changes")).to_have_count(2)
    tab.button("Changes").last.click()
    expect(tab.page.locator(".diff .removed")).to_have_text("-milk")
    expect(tab.page.locator(".diff .added")).to_have_text("+tea")
    tab.check_accessibility()


def test_what_other_clients_do_appears_by_itself(site, tab):
    site.play(Error(401, "No credit."), "Paid.", ["Thinking", Gate()])
    turn = site.turn("From elsewhere")
    entry = tab.page.get_by_role("link", name="From elsewhere")
    expect(entry).to_contain_text("Failed")
    tab.button("Needs a person").click()
    expect(tab.page.locator(".list a")).to_have_count(1)
    entry.click()
    expect(tab.failure).to_contain_text("No credit.")

    site.api(f"responses/{turn['id']}/retry", {})
    expect(tab.answers).to_have_text("Paid.")
    expect(tab.page.get_by_text("Nothing needs a person.")).to_be_visible()
    second = site.turn("More", conversation=tab.conversation_id, background=True)
    expect(tab.answers).to_have_text(["Paid.", "Thinking"])
    site.api(f"responses/{second['id']}/cancel", {})
    tab.wait_until("cancelled")


def test_the_page_follows_the_answer_only_while_the_reader_is_at_its_end(site, tab):
    first, second = Gate(), Gate()
    lines = "A line.\n\n" * 60
    site.play([lines + "One", first, f"\n\n{lines}Two", second, f"\n\n{lines}Three"])
    tab.say("Go on and on")
    expect(tab.page.get_by_text("One", exact=True)).to_be_in_viewport()
    first.open()
    expect(tab.page.get_by_text("Two", exact=True)).to_be_in_viewport()
    tab.scroller.evaluate("box => { box.scrollTop = 300 }")
    expect(tab.button("Go to the latest")).to_be_visible()
    tab.answers.locator("p").nth(9).select_text()
    second.open()
    tab.wait_until("completed")

    assert tab.scroller.evaluate("box => box.scrollTop") == 300
    assert tab.page.evaluate("String(getSelection())").strip() == "A line."
    tab.button("Go to the latest").click()
    expect(tab.page.get_by_text("Three", exact=True)).to_be_in_viewport()


def test_a_long_conversation_opens_at_its_end_and_gives_earlier_turns_on_request(site, visit):
    site.play(*["Yes."] * 33)
    turn = site.turn("Turn 0")
    for number in range(1, 33):
        site.turn(f"Turn {number}", conversation=turn["conversation"]["id"])
    tab = visit(site.url, turn)
    expect(tab.turns).to_have_count(30)
    expect(tab.turns.last).to_be_in_viewport()
    tab.button("Show earlier turns").scroll_into_view_if_needed()
    place = tab.turns.first.bounding_box()["y"]
    tab.button("Show earlier turns").click()
    expect(tab.turns).to_have_count(33)
    assert abs(tab.turns.nth(3).bounding_box()["y"] - place) < 2


def test_hidden_tabs_leave_the_browsers_six_connections_free_and_catch_up_later(site, visit):
    site.play("Hello.", "Still here.")
    turn = site.turn("Hi")
    tabs = []
    for _ in range(7):
        if tabs:
            tabs[-1].page.evaluate(HIDE, True)
        tabs.append(visit(site.url, turn))
        expect(tabs[-1].answers).to_have_text("Hello.")
    tabs[-1].say("Anyone?")
    expect(tabs[-1].answers).to_have_count(2)
    tabs[0].page.evaluate(HIDE, False)
    expect(tabs[0].answers).to_have_text(["Hello.", "Still here."])


def test_on_a_phone_nothing_overflows_and_the_list_is_a_drawer(site, visit):
    site.play(Call("echo", {"text": "x" * 300}), f"{MARKDOWN}\n{'y' * 300}\n\n    {'z' * 300}")
    tab = visit(site.url, site.turn("w" * 300))
    tab.page.set_viewport_size({"width": 340, "height": 640})
    tab.timeline()
    assert tab.scroller.evaluate("box => box.scrollWidth <= box.clientWidth")
    expect(tab.page.get_by_role("navigation")).to_be_hidden()
    tab.check_accessibility()
    tab.button("Show conversations").click()
    expect(tab.button("Close the list")).to_be_focused()
    tab.page.keyboard.press("Escape")
    expect(tab.button("Show conversations")).to_be_focused()


def test_a_deleted_conversation_says_so_in_other_tabs(site, visit):
    site.play("Hello.")
    turn = site.turn("Soon gone")
    tab, other = visit(site.url, turn), visit(site.url, turn)
    other.wait_until("completed")
    tab.page.on("dialog", lambda dialog: dialog.accept())
    tab.button("Delete this conversation").click()
    expect(tab.page.get_by_role("heading", name="Choose an agent")).to_be_visible()
    expect(other.page.get_by_text("This conversation cannot be shown")).to_be_visible()
    expect(other.page.get_by_role("link", name="Soon gone")).to_have_count(0)


def test_hostile_text_stays_text_and_loads_nothing(site, tab):
    trap = f"{site.provider.url}/trap"
    markup = f'<img src="{trap}" onerror="window.hit=1"><script>window.hit=1</script>'
    answer = (
        f"{markup}\n\nInline {markup} ![a cat]({trap}) [one](javascript:window.hit=1) "
        "[two](data:text/html,x) [three](/v1/responses) [four](java&#115;cript:1) <vbscript:x>\n\n"
        f"```{markup}\n{markup}\n```"
    )
    site.play(
        [Reasoning(markup), Call("echo", {"text": f"{markup}\u202e"}), Call(markup, {"a": 1})],
        [answer, Error(401, markup)],
    )
    asked = []
    tab.page.on("request", lambda request: asked.append(request.url))
    tab.say(markup)
    tab.wait_until("failed")
    tab.timeline()

    expect(tab.page.locator(".message p")).to_have_text(markup)
    expect(tab.failure).to_contain_text(markup)
    expect(tab.answers).to_contain_text(f"Inline {markup}")
    expect(tab.page.locator(".tool pre").nth(1)).to_have_text(f"{markup}\\u202e")
    expect(tab.page.locator("main :is(img, script)")).to_have_count(0)
    expect(tab.answers.get_by_role("link")).to_have_text(["Image: a cat"])
    assert tab.page.evaluate("window.hit") is None
    assert [url for url in asked if not url.startswith(site.url)] == []
    tab.button("Give up").click()
    expect(tab.button("Try Again")).to_have_count(0)


def test_markdown_nested_past_all_reason_still_shows(site, visit):
    site.play(">" * 20_000 + " deep", ">" * 200 + " deep")
    turn = site.turn("Nest")
    site.turn("Less", conversation=turn["conversation"]["id"])
    expect(visit(site.url, turn).answers).to_contain_text(["deep", "deep"])


def test_a_large_number_in_arguments_is_not_rounded(site, visit):
    site.play(Call("look_up", '{"order":12345678901234567891}'), "No.")
    tab = visit(site.url, site.turn("Look"))
    expect(tab.page.locator(".tool pre").first).to_have_text('{ "order": 12345678901234567891 }')
