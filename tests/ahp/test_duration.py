from outlast.testing import Error, Gate


async def test_a_turns_duration_leaves_out_the_time_that_it_lay_failed(small_shop):
    first, second = Gate(), Gate()
    chat = await small_shop.chat([[first, Error(401)], [second, "Hello."]])
    env = small_shop.http.host._running.env
    now = env.now()
    env.now = lambda: now

    await chat.say("Hi")
    await first.until_reached()
    now += 300
    first.open()
    await chat.client.until(lambda: chat.turns[-1].get("state") == "error")
    failed_at = chat.state["modifiedAt"]

    now += 10_000
    await chat.do("turnResume", turnId=chat.turns[-1]["id"])
    await second.until_reached()
    now += 500
    second.open()
    await chat.client.until(lambda: chat.turns[-1].get("state") == "complete")
    assert chat.turns[-1]["duration"] == 800
    assert chat.state["modifiedAt"] > failed_at
