import dataclasses
import subprocess
import sys

import pytest

from outlast.agent import Agent, ToolContext
from outlast.core.messages import ModelSettings
from outlast.core.policy import Limits
from tests.agent.support import context


class Model:
    def __init__(self, name="model", calls=None, broken=False):
        self.name, self.calls, self.broken = name, calls, broken

    def stream(self, request): ...

    async def open(self):
        self.calls.append(f"open {self.name}")
        if self.broken:
            raise OSError("no weights")

    async def aclose(self):
        self.calls.append(f"close {self.name}")


def look_up(order: int): ...


async def test_a_tool_keeps_its_rules_when_another_agent_shares_it():
    shop = Agent("shop", model=Model(), tools=[look_up])

    @shop.tool(approval=True, name="refund")
    def give_back(order: int):
        return order

    other = Agent("other", model=Model(), tools=[give_back])
    assert list(await shop.toolbox()) == ["look_up", "refund"]
    assert (await other.toolbox())["refund"].vet('{"order": 1}').needs_approval
    assert give_back(3) == 3


def test_models_are_a_chain_of_names_and_objects():
    own = Model()
    first, second = Agent("shop", model=["openai-chat:gpt-4o-mini", own]).models
    assert "gpt-4o-mini" in first.name
    assert second is own


def test_max_steps_is_short_for_limits():
    assert Agent("shop", model=Model(), max_steps=3).limits == Limits(max_steps=3)


def test_hooks_go_by_name_so_two_cannot_share_one():
    agent = Agent("shop", model=Model())

    @agent.on_turn_end
    def bill(end): ...

    assert agent.end_hooks == {"bill": bill}
    with pytest.raises(ValueError, match="already has a hook named 'bill'"):
        agent.on_turn_end(bill)
    with pytest.raises(TypeError, match="one argument"):
        agent.on_turn_end(lambda: None)


async def test_opening_and_closing_happen_once_and_can_be_repeated():
    calls = []
    agent = Agent("shop", model=[Model("a", calls), Model("b", calls)])
    for step in (agent.open, agent.open, agent.aclose, agent.aclose) * 2:
        await step()
    assert calls == ["open a", "open b", "close b", "close a"] * 2


async def test_a_model_that_fails_to_open_leaves_nothing_open():
    calls = []
    agent = Agent("shop", model=[Model("a", calls), Model("b", calls, broken=True)])
    with pytest.raises(OSError, match="no weights"):
        await agent.open()
    assert calls == ["open a", "open b", "close b", "close a"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"name": "my shop"}, "cannot name an agent"),
        ({"name": ""}, "cannot name an agent"),
        ({"model": []}, "needs a model"),
        ({"model": None}, "is not a model"),
        ({"model": "gpt-4o"}, "PROVIDER:NAME"),
        ({"tools": [look_up, look_up]}, "already has a tool named 'look_up'"),
        ({"tools": look_up}, "must be a list"),
        ({"instructions": lambda: "Help."}, "one argument"),
        ({"instructions": ["Help."]}, "must be text"),
        ({"workspace": "files"}, "True or False"),
        ({"max_steps": 0}, "max_steps must be above 0"),
        ({"max_steps": 3, "limits": Limits()}, "both max_steps and limits"),
        ({"limits": Limits(model_retries=-1)}, "model_retries must be 0 or more"),
        ({"settings": {"temperature": 0}}, "outlast.ModelSettings"),
        ({"settings": ModelSettings(temperature="0.2")}, "temperature"),
    ],
)
def test_a_bad_definition_fails_at_once_and_says_why(options, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        Agent(**{"name": "shop", "model": Model(), **options})


def test_the_workspace_is_a_path_or_an_error_that_says_how_to_get_one(tmp_path):
    ctx = context()
    with pytest.raises(AttributeError, match="workspace=True"):
        _ = ctx.workspace
    with pytest.raises(dataclasses.FrozenInstanceError):
        ctx.workspace = tmp_path
    assert ToolContext(**vars(ctx) | {"workspace": tmp_path}).workspace == tmp_path
    assert "key_1" in repr(ctx)


def test_defining_an_mcp_server_does_not_import_the_mcp_package():
    program = """
import sys
from outlast.agent import Agent, MCPServer
Agent("shop", model="ollama:any", tools=[MCPServer("files", command=["files"])])
print("mcp" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b"False\n"


def test_a_type_checker_knows_the_deps_the_workspace_and_a_tools_signature(tmp_path):
    program = """
from pathlib import Path
from typing import Any, assert_type
from outlast.agent import Agent, ToolContext, TurnEnd

shop = Agent[bytes]("shop", model="ollama:any", instructions=lambda ctx: ctx.deps.hex())
bare = Agent("bare", model="ollama:any")

@shop.tool(idempotent=True)
def count(ctx: ToolContext[bytes]) -> int:
    assert_type((ctx.deps, ctx.workspace), tuple[bytes, Path])
    return assert_type(count(ctx), int)

@bare.on_turn_end
def note(end: TurnEnd) -> None:
    assert_type((end.deps, end.workspace), tuple[Any, Path])
"""
    (tmp_path / "shop.py").write_text(program)
    mypy = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "shop.py"]
    checked = subprocess.run(mypy, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
