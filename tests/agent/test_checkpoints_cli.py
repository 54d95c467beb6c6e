"""The commands, as real processes, against a small server that has only the checkpoint routes."""

import asyncio
import json
import os
import sys

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from outlast.agent.workspace import Workspaces
from outlast.client.saved import SavedState, SavedTurn


@pytest.fixture
async def spaces(tmp_path):
    spaces = Workspaces(tmp_path / "workspaces")
    folder = await spaces.prepare("conv_1")
    for turn_id, name in [("resp_1", "notes"), ("resp_2", "two\nlines")]:
        (folder / name).write_text("hello\n")
        await spaces.checkpoint("conv_1", turn_id)
    return spaces


@pytest.fixture
async def checkpoints(spaces, tmp_path):
    async def answer(request):
        listed = msgspec.to_builtins(await spaces.checkpoints("conv_1"))
        match request.method, request.path.split("/")[2:]:
            case "GET", ["conversations", "conv_1", "checkpoints"]:
                return web.json_response({"object": "list", "data": listed})
            case "GET", ["responses", id]:
                conversation = {"id": "conv_1"}
                return web.json_response(
                    {"id": id, "status": "completed", "conversation": conversation}
                )
            case "GET", ["responses", "resp_1", "checkpoint"]:
                diff = await spaces.diff("conv_1", "resp_1")
                return web.json_response(listed[0] | {"diff": diff})
            case "POST", ["responses", "resp_1", "checkpoint", "restore"]:
                await spaces.restore("conv_1", "resp_1")
                return web.json_response(listed[0])
            case "POST", _:
                return web.json_response({"error": {"message": "It is busy."}}, status=409)
        return web.json_response({"hello": "world"})

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with TestServer(app) as server:
        url = str(server.make_url("/v1"))
        saved = SavedState(tmp_path / "home/saved/responses", url)
        saved.accept(SavedTurn("resp_1", "shop", "completed"))

        async def run(*words):
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "outlast", "checkpoints", *words, "--endpoint", url),
                env=os.environ | {"OUTLAST_HOME": str(tmp_path / "home")},
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
            )
            out, err = await process.communicate()
            return process.returncode, out.decode(), err.decode()

        yield run


async def test_list_shows_what_each_turn_of_the_saved_conversation_changed(checkpoints):
    code, out, _ = await checkpoints("list")
    assert code == 0
    assert [line.split()[0] for line in out.splitlines()[::2]] == ["resp_1", "resp_2"]
    assert out.splitlines()[1::2] == ["  added     notes", "  added     'two\\nlines'"]
    _, out, _ = await checkpoints("list", "--conversation", "conv_1", "--json")
    assert json.loads(out)["data"][1]["files"] == [{"path": "two\nlines", "change": "added"}]


async def test_diff_prints_only_the_patch(checkpoints, spaces):
    assert await checkpoints("diff") == (0, await spaces.diff("conv_1", "resp_1"), "")


async def test_restore_puts_the_files_back(checkpoints, spaces):
    done = (0, "", "The workspace is as resp_1 left it.\n")
    assert await checkpoints("restore", "resp_1") == done
    assert [path.name for path in spaces.folder("conv_1").iterdir()] == ["notes"]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["restore", "resp_2"], "HTTP 409 Conflict: It is busy."),
        (["diff", "resp_2"], "Is the server an Outlast host?"),
        (["diff", "--agent", "other"], "no saved turn of other"),
    ],
)
async def test_a_refusal_exits_with_2_and_says_why(checkpoints, words, complaint):
    code, out, err = await checkpoints(*words)
    assert (code, out) == (2, "")
    assert complaint in err
