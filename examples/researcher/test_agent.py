import runpy
from pathlib import Path

import pytest

from outlast import Host, ToolError
from outlast.testing import Call


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return runpy.run_path(str(Path(__file__).with_name("agent.py")))


async def test_findings_are_kept_in_their_own_conversation(example, scripted_model):
    search = Call("search", {"word": "hotel"})
    write = Call("write_note", {"name": "travel.md", "text": "140 a night"})
    read = Call("read_notes")
    model = scripted_model(example["agent"], [search, write, "Noted.", read, "Yes.", read, "No."])

    async with Host([example["agent"]], database="turns.db") as host:
        first = await host.start("researcher", "Note what a hotel may cost.")
        await first.result()
        for conversation in (first.conversation_id, None):
            turn = await host.start("researcher", "Any notes?", conversation=conversation)
            await turn.result()

    found, kept, elsewhere = (model.requests[n].messages[-1].output for n in (1, 4, 6))
    assert "140 euros a night" in found
    assert "140 a night" in kept
    assert elsewhere == "{}"


def test_a_note_cannot_leave_the_workspace(example):
    with pytest.raises(ToolError):
        example["write_note"]("../escaped.md", "Hello", ctx=None)
