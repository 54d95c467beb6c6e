"""The benchmark's harness at a tiny size. Nothing here is timed."""

import pytest

import bench.__main__  # noqa: F401 - every section must still import
from bench import loads, report, servers
from bench.client import WrongAnswer, connected
from bench.script import Script


class Misremembered(Script, frozen=True):
    @property
    def answer(self):
        return super().answer.replace("w002", "w003")


async def test_it_measures_a_real_host_and_rejects_wrong_answers():
    async with servers.upstream() as upstream, connected(servers.outlast(upstream)) as (client,):
        assert (await loads.together(client, 2, deltas=5))["deltas/s"] > 0
        assert (await loads.crowd(client, turns=2, deltas=2, ramp_s=0))["p99_ms"] > 0
        assert await loads.model_calls(upstream) == 4
        with pytest.raises(WrongAnswer, match="gave 25 characters"):
            await client.turn(Misremembered(5))
        with pytest.raises(WrongAnswer, match="ended failed"):
            await client.turn(Script(5, fault="error"))


def test_a_target_is_judged_by_the_median():
    assert report.target("Rate", [1, 4, 90], "≥", 5) == (
        "Rate",
        "≥ 5",
        "4.00 (1.00-90.0)",
        "**missed**",
    )
    assert report.target("Rate", [1, 6, 7], "≥", 5)[-1] == "met"
