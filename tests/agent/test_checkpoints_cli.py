"""The checkpoint commands, as real processes, against a real host."""

import json
from types import SimpleNamespace

import pytest

from outlast import Client
from outlast.testing import Call, HostProcess, ScriptedProvider, Stall, wait_until
from tests.cli.command import Outlast

AGENT = """
from outlast import Agent

agent = Agent("writer", model="openai-chat:any", workspace=True)


@agent.tool
def write(name: str, ctx) -> None:
    (ctx.workspace / name).write_text("hello\\n")
"""


@pytest.fixture
def writer(tmp_path_factory):
    """Two turns have each added a file. A third would never end."""
    folder = tmp_path_factory.mktemp("writer")
    (folder / "agent.py").write_text(AGENT)
    first, second = (Call("write", {"name": name}) for name in ("notes", "two\nlines"))
    with (
        ScriptedProvider([first, "Done.", second, "Done.", Stall()]) as provider,
        HostProcess(
            "agent.py", env=provider.env | {"OUTLAST_WORKSPACES": "ws"}, cwd=folder
        ) as host,
    ):
        outlast = Outlast(folder, host.url)
        client = Client(host.url, home=outlast.home)
        turns = [client.start("Write.").follow() for _ in range(2)]
        wait_until(lambda: outlast("checkpoints", "diff").returncode == 0)
        yield SimpleNamespace(
            outlast=outlast,
            url=host.url,
            ids=[turn.id for turn in turns],
            conversation=turns[0].conversation_id,
            files=next(folder.glob("ws/v1/*/files")),
        )


def test_list_shows_what_each_turn_of_the_saved_conversation_changed(writer):
    lines = writer.outlast("checkpoints", "list").stdout.splitlines()
    assert [line.split()[0] for line in lines[::2]] == writer.ids
    assert lines[1::2] == ["  added     notes", "  added     'two\\nlines'"]
    listed = writer.outlast("checkpoints", "list", "--conversation", writer.conversation, "--json")
    files = json.loads(listed.stdout)["data"][1]["files"]
    assert files == [{"path": "two\nlines", "change": "added"}]


def test_diff_prints_only_the_patch(writer):
    done = writer.outlast("checkpoints", "diff", writer.ids[0])
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("diff --git a/notes b/notes\n")
    assert done.stdout.endswith("\n+hello\n")


def test_restore_puts_the_files_back_and_can_be_undone(writer):
    for turn_id, names in zip(writer.ids, [{"notes"}, {"notes", "two\nlines"}], strict=True):
        done = writer.outlast("checkpoints", "restore", turn_id)
        assert (done.returncode, done.stderr) == (0, f"The workspace is as {turn_id} left it.\n")
        assert {path.name for path in writer.files.iterdir()} == names


def test_a_refusal_exits_with_2_and_says_why(writer):
    running = Client(writer.url).start("Wait.", conversation=writer.conversation)
    running.detach()
    for words, complaint in [
        (["restore", writer.ids[0]], "HTTP 409"),
        (["diff", running.id], "HTTP 404"),
        (["diff", "--agent", "other"], "no saved turn of other"),
    ]:
        done = writer.outlast("checkpoints", *words)
        assert (done.returncode, done.stdout) == (2, "")
        assert complaint in done.stderr
