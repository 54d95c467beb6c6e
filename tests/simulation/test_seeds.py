"""The simulator's own run."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation.simulation import simulate

pytestmark = pytest.mark.timeout(900)  # pure CPU, which a busy machine stretches

SEEDS = 600

SITUATIONS = """
    sole host; replicas; crash; crash before a commit; crash after a commit; deploy; freeze;
    freeze before a commit; freeze after a commit; store outage; host cut off from the store;
    full disk; unknown outcome; lost notice; write refused; turn taken over; turn handed over;
    commit lands after its error; frozen host wakes at a claim; crash before an effect;
    crash after an effect; handover;

    model fault: reset; model fault: server_error; model fault: rate_limit; model fault: long_wait;
    model fault: refusal; model fault: bug; model fault: early_end; model fault: stall;
    model fault: missing_call; fallback model; prefill; context overflow; trimmed history;
    plainer history: reasoning; plainer history: attachments; plainer history: contents;
    failed: provider_refused; asked once more; message forgotten;

    cut call: fragment; cut call: empty; cut call: braces; cut call beside whole ones;
    cut call under stop; cut call under length; cut call under tool_calls; call: unknown_tool;
    call: bad_arguments; replay equals; replay extends; replay departs; replay in segments;
    replay shortens whole text; replay shortens cut text;

    tool fault: declines; tool fault: raises_before; tool fault: raises_after; tool fault: deaf;
    tool fault: slow_before; tool fault: slow_after; tools in parallel; late result; rerun;
    idempotent tool runs again; probed tool runs again; probe finds the effect; probe finds nothing;
    policies change; call left for the approver; call left for the client; approved call runs;

    completed; cancelled; incomplete: steered; incomplete: max_steps; incomplete: token_budget;
    incomplete: max_output_tokens; incomplete: content_filter; failed: crash_loop;
    failed: tool_outcome_unknown; failed: tool_call_interrupted; failed: provider_work_interrupted;
    failed: agent_error; failure abandoned;

    retry: carry_on; retry: rerun; retry: verified; refused: not_resumable; refused: queue_full;
    refused: already_answered; refused: conversation_locked; queue waits for an answer; branch;
    repeat found by key; repeat joined; turn deleted; conversation deleted; turn erased;
    call forgotten; note added; queue reordered; job: checkpoint; job: hook; job: webhook;

    approval after a message; approval after a cancel; approval after a delete;
    refused: request_closed; history leaves out the turn that answered; agent renamed;
    message deleted behind a trim; turn of an agent that is gone is cancelled; clock steps back;
    clock steps forward; format 2 follows format 1; refused: upgrade_in_progress;

    turn parks; sleep ends; wait times out; wait is stopped; signal ends a wait; signal comes early;
    signal by URL ends a wait; repeated signal is dropped; refused: signal_too_late;
    wait ends in the turn that inherited it; provider outage; turn parks for an outage;
    tool is retried; schedule starts a turn; schedule skips a time; missed times become one turn;

    child; nested child; child is answered; child is retried; child erased; child's call: ok;
    child's call: error; child's call: unknown; refused: child_conversation;

    workflow is replayed; race in a workflow; child speaks; failed: workflow_error;
    failed step is made again; workflow completes after an approval; retry: failed
"""


def run_all(seeds):
    reached = Counter()
    for result in map(simulate, seeds):
        assert not result.broken, str(result)
        reached += result.reached
    return reached


def test_the_first_seeds_keep_every_rule_and_reach_every_situation():
    reached = run_all(range(SEEDS))
    assert [name for name in map(str.strip, SITUATIONS.split(";")) if not reached[name]] == []


def test_a_seed_gives_the_same_trace_in_any_process_and_after_any_other_seed():
    program = (
        "from tests.simulation.simulation import simulate\n"
        "print(*(simulate(seed).trace() for seed in range(20)))"
    )
    here = " ".join(reversed([simulate(seed).trace() for seed in reversed(range(20))]))
    for hash_seed in ("1", "2"):
        there = subprocess.check_output(
            [sys.executable, "-c", program],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            text=True,
        )
        assert there == here + "\n"
