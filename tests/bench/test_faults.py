"""The table of faults counts what happened. The peers themselves run only in the benchmark."""

from types import SimpleNamespace

from bench import servers
from bench.client import Reading, _Event
from bench.script import Script
from bench.sections import faults


async def test_it_measures_a_real_kill_in_a_tool():
    async with servers.upstream() as upstream:
        (row,) = await faults.measure("Outlast", servers.outlast(upstream), faults.kill_in_tool)
    assert row[2:] == ("failed, `tool_outcome_unknown`, resumable", "0 of 20", "0 of 20", "1")


async def test_it_counts_text_before_a_reset_and_a_run_with_a_cut_argument(tmp_path):
    reading = Reading(Script(20))
    final = {"id": "1", "status": "completed", "output": [{"content": [{"text": "a b c"}]}]}
    for event in (
        _Event("response.output_text.delta", delta="a b "),
        _Event("response.in_progress", response={"output": []}),
        _Event("response.output_text.delta", delta="a b c"),
        _Event("response.completed", response=final),
    ):
        reading._take(event)
    (tmp_path / "effects").write_text(f"{reading.script.tag[:3]}\n{reading.script.tag}\n")

    async def get(path):
        return final

    client = SimpleNamespace(server=SimpleNamespace(folder=tmp_path), get=get)
    assert await faults.outcome(client, reading) == (
        "completed",
        "5 of 20; 3 after a reset",
        "3 of 20",
        "2; 1 with the cut argument",
    )
