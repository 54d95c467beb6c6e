"""Two real host processes on one PostgreSQL database."""

import os
import signal

from outlast.testing import Call, Error, Gate, Stall, wait_until
from tests.recovery.test_crashes import TICKET, deltas, read_until

LONG_LEASE = {"OUTLAST_LEASE_S": "600"}  # so that only a release can pass the turn on


def test_any_replica_follows_steers_retries_and_cancels_any_turn(replicated_bank):
    bank = replicated_bank
    bank.serve([["Hel", Stall()], Error(401), ["Aga", Stall()]], **LONG_LEASE)
    other = bank.client(bank.replica(**LONG_LEASE))
    first = bank.start()
    read_until(other.responses.retrieve(first, stream=True), "response.output_text.delta")
    steer = other.responses.create(
        model="bank", input="No", previous_response_id=first, extra_body={"if_busy": "steer"}
    )
    assert (bank.final(first).incomplete_details.reason, steer.status) == ("steered", "failed")
    bank.sdk.post(f"/responses/{steer.id}/retry", cast_to=object)
    read_until(other.responses.retrieve(steer.id, stream=True), "response.output_text.delta")
    other.responses.cancel(steer.id)
    assert bank.final(steer.id).status == "cancelled"
    assert bank.events(steer.id) == bank.events(steer.id, other)


def test_a_drained_replicas_turn_goes_on_without_waiting_for_its_lease(replicated_bank):
    bank = replicated_bank
    bank.serve([["Hel", Stall()], "Hello"], OUTLAST_GRACE_S="0", **LONG_LEASE)
    turn_id = bank.start()
    other = bank.client(bank.replica())
    read_until(other.responses.retrieve(turn_id, stream=True), "response.output_text.delta")
    assert bank.host.stop() == 0
    assert deltas(bank.events(turn_id, other)) == "Hello"


def test_a_frozen_replica_blocks_nobody_and_starts_no_tool_when_it_wakes(replicated_bank):
    bank, gate = replicated_bank, Gate()
    bank.serve([[gate, "Stale", Call("pay", TICKET)], Call("pay", TICKET), "Paid."])
    turn_id = bank.start()
    gate.wait_until_reached()
    os.kill(bank.host.pid, signal.SIGSTOP)
    gate.open()
    other = bank.client(bank.replica())
    events = bank.events(turn_id, other)
    os.kill(bank.host.pid, signal.SIGCONT)
    wait_until(lambda: "lease has passed" in bank.host.log, "the replica to find out")
    assert bank.events(turn_id) == events
    assert (deltas(events), len(bank.effects())) == ("Paid.", 1)


def test_a_database_restart_pauses_a_turn_and_loses_nothing(replicated_bank, postgres_cluster):
    bank = replicated_bank
    bank.serve([Call("pay", TICKET), "Paid."], **LONG_LEASE)
    bank.hold("after")
    stream = bank.sdk.responses.create(model="bank", input="Hi", stream=True)
    bank.wait_until_held()
    postgres_cluster.kill()
    bank.let_go()
    wait_until(lambda: "paused" in bank.host.log, "the host to miss the database")
    postgres_cluster.start()
    final = list(stream)[-1].response
    assert (final.output_text, final.outlast["errors"], len(bank.effects())) == ("Paid.", [], 1)
