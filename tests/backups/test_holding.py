"""After a restore, work that may have gone on waits for someone with `resolve`."""

import fcntl
import json
import sqlite3
from contextlib import closing

import pytest

from outlast.testing import wait_until


def text(response):
    messages = (item for item in response["output"] if item["type"] == "message")
    return "".join(part["text"] for item in messages for part in item["content"])


def unknown(response):
    return [json.loads(c["arguments"])["message"] for c in response["outlast"]["unknown_calls"]]


def request_in(response):
    [request] = [item for item in response["output"] if item["type"] == "mcp_approval_request"]
    return request["id"]


def approval(response, request_id=None):
    answer = {"approval_request_id": request_id or request_in(response), "approve": True}
    return {
        "input": [{"type": "mcp_approval_response", **answer}],
        "previous_response_id": response["id"],
    }


@pytest.mark.timeout(600)
def test_nothing_runs_by_itself_and_each_kind_of_turn_can_be_taken_up(site):
    site.http.headers = site.key("chat", "approve", "resolve", "all_owners")
    others = site.key("chat", "approve")
    site.host.start()
    done = site.run("pay:done")
    running = site.start("pay:slow-a pay:next")
    dropped = site.start("pay:slow-b pay:never")
    behind = {"conversation": running["conversation"]["id"], "if_busy": "queue"}
    queued = site.start("pay:queued", **behind)
    failed = site.run("fail:once pay:retried")
    asker = site.run("refund:asked")
    paid = site.run("refund:paid")
    parked = site.waiting(site.start("ship:1"))
    parent = site.waiting(site.start("helper:refund:child"))
    errand = site.waiting(site.start("errand", model="errand"))
    unstored = {"model": "depot", "input": "pay:slow-c pay:unstored", "store": False}
    with site.http.stream("POST", "/responses", json={**unstored, "stream": True}):
        wait_until(lambda: {"slow-a", "slow-b", "slow-c"} <= set(site.effects))
        wait_until(lambda: site.get(parent)["outlast"]["waits"][0].get("needs"))
        backup = site.back_up()
        site.let_go()
        wait_until(lambda: {"queued", "never", "unstored"} <= set(site.effects))
    site.post("/responses", **approval(paid))
    assert "Stop" in site.db("restore", backup, "--force", status=2).stderr
    site.host.kill()

    said = site.restore(backup)
    assert "9 turns, with 1 message queued" in said
    site.effects_file.write_text("")
    site.host.start()
    held = site.held()
    assert len(held) == 9
    assert site.get(done) == done
    site.outlast.env["OUTLAST_ENDPOINT"] = site.host.url
    site.outlast.env["OUTLAST_API_KEY"] = site.http.headers["authorization"].split()[1]
    listed = site.outlast(*said.splitlines()[-1].split()[1:]).stdout
    assert all(turn_id in listed for turn_id in held)
    for turn in (parked, errand):
        name = turn["outlast"]["waits"][0]["signal"]
        site.post(f"/responses/{turn['id']}/signals/{name}")
    for each in held.values():
        replay = site.http.get(f"/responses/{each['id']}", params={"stream": "true"}).text
        assert "restored_from_backup" in replay.rpartition("event: response.failed")[2]
        assert site.http.get(f"/page/turns/{each['id']}").json()["resumable"]
        with site.http.stream("GET", f"/page/transcripts/{each['conversation']['id']}") as shown:
            assert any('"held":true' in line for line in shown.iter_lines())
        message = {"input": "pay:new", "conversation": each["conversation"]["id"]}
        for path, body in [("/retry", {}), ("/cancel", {})]:
            reply = site.http.post(f"/responses/{each['id']}{path}", json=body, headers=others)
            assert reply.status_code == 403, reply.text
        assert site.http.post("/responses", json=message, headers=others).status_code in (403, 409)
    refused = site.http.post("/responses", json=approval(asker))
    assert (refused.status_code, refused.json()["error"]["code"]) == (409, "restored_from_backup")
    assert site.run("pay:fresh")["status"] == "completed"
    assert site.effects == ["fresh"]

    assert unknown(held[running["id"]]) == ["slow-a", "next"]
    assert text(site.ended(site.retry(running))) == "unknown unknown"
    assert site.ended(queued)["id"] in site.held()
    assert site.effects == ["fresh"]
    assert site.ended(site.retry(queued))["status"] == "completed"

    site.post(f"/responses/{dropped['id']}/cancel")
    after = site.run("fail:not", conversation=dropped["conversation"]["id"])
    assert text(after) == "unknown unknown"
    assert text(site.ended(site.retry(failed))) == "ok"
    assert text(site.ended(site.retry(parked))) == "ok"

    asking = {unknown(each)[0]: each for each in held.values() if unknown(each)}
    verified = site.retry(asking["paid"], resolution={"result": "It was paid."})
    assert text(site.ended(verified)) == "ok"
    for what in ("asked", "child"):
        again = site.ended(site.retry(asking[what]))
        assert what not in site.effects
        assert site.http.post("/responses", json=approval(again), headers=others).is_success
    assert text(site.ended(site.retry(parent))) == "ok"

    asks = site.ended(site.retry(errand))
    backup = site.back_up()
    site.host.kill()
    assert "1 turn." in site.restore(backup)
    site.host.start()
    [again] = [each for each in site.held().values() if each["outlast"]["resumable"]]
    assert site.http.get(f"/responses/{again['id']}/input_items").json()["data"] == []
    assert request_in(again := site.ended(site.retry(again))) == request_in(asks)
    assert site.post("/responses", **approval(again))["status"] == "completed"
    expected = ["fresh", "queued", "retried", "asked", "child", "errand", "refund-errand"]
    assert site.effects == expected


def test_a_message_that_only_waited_for_a_checkpoint_is_held(sqlite_site):
    site = sqlite_site
    site.host.start()
    first = site.start("write:slow", model="writer")
    place = {"conversation": first["conversation"]["id"], "if_busy": "queue"}
    second = site.start("write:second", model="writer", **place)
    wait_until(lambda: site.effects)
    with (site.workspaces / "v1" / place["conversation"] / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        site.let_go()
        site.ended(first)
        site.host.kill()
    site.restore(site.back_up())
    site.host.start()
    checkpoints = f"/conversations/{place['conversation']}/checkpoints"
    wait_until(lambda: site.http.get(checkpoints).json()["data"])
    assert list(site.held()) == [second["id"]]
    assert site.effects == ["slow"]
    assert text(site.ended(site.retry(second))) == "ok ok"


def test_a_schedule_makes_up_for_no_time_that_has_passed(sqlite_site):
    site = sqlite_site
    site.host.env["TICKING"] = "1"
    site.host.start()

    def latest():
        [schedule] = site.http.get("/schedules").raise_for_status().json()["data"]
        return schedule

    def facts(statement):
        with closing(sqlite3.connect(site.database)) as database, database:
            return database.execute(f"{statement} WHERE name = 'schedule:hourly'").fetchall()

    wait_until(lambda: facts("SELECT 1 FROM facts"))
    due = latest()
    site.host.stop()
    earlier = ", ".join(
        f"'$.{name}', json_extract(value, '$.{name}') - 7200000"
        for name in ("origin", "through", "next_at")
    )
    facts(f"UPDATE facts SET value = json_set(value, {earlier})")
    site.restore(site.back_up())
    site.host.start()
    wait_until(lambda: "4611686018427387904" not in facts("SELECT value FROM facts")[0][0])
    assert latest() == due
    assert site.effects == []


def test_one_command_takes_up_timers_outages_and_families_and_decides_nothing(sqlite_site):
    site = sqlite_site
    site.host.start()
    timer = site.waiting(site.start("nap", model="nap"))
    outage = site.waiting(site.start("fail:down", model="patient"))
    calm = site.waiting(site.start("helper:ship:1"))
    torn = site.waiting(site.start("helper:pay:slow"))
    calm_child, torn_child = (
        {"id": each["outlast"]["waits"][0]["child"]["response_id"]} for each in (calm, torn)
    )
    site.waiting(calm_child)
    wait_until(lambda: site.effects)
    site.host.kill()
    site.restore(site.back_up())
    site.let_go()
    site.host.start()
    site.outlast.env["OUTLAST_ENDPOINT"] = site.host.url

    def outcomes(*words):
        done = site.outlast("responses", *words, "--json", "--rate", "100")
        found = {each["id"]: each["outcome"] for each in json.loads(done.stdout)["data"]}
        turns = (timer, outage, calm, calm_child, torn, torn_child)
        return " ".join(found.get(turn["id"], "-") for turn in turns)

    cause = ("--cause", "restored_from_backup")
    assert outcomes("cancel", *cause, "--dry-run") == (
        "planned planned planned with_parent unknown_outcome unknown_outcome"
    )
    assert outcomes("retry", *cause, "--yes") == (
        "waiting completed waiting waiting waiting unknown_outcome"
    )
    assert site.get(timer)["outlast"]["waits"] == timer["outlast"]["waits"]
    wait_until(lambda: site.get(torn)["outlast"]["waits"][0].get("needs"))
    assert outcomes("cancel", "--all", "--abandon-unknown", "--dry-run") == (
        "planned - planned with_parent restored restored"
    )
    site.post(f"/responses/{calm_child['id']}/signals/delivered")
    site.retry(torn_child, resolution={"result": "It was paid."})
    assert [text(site.ended(parent)) for parent in (calm, torn)] == ["ok", "ok"]
    assert site.effects == ["slow"]
