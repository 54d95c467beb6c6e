"""Looks things up through an MCP server, and writes them up in the conversation's workspace."""

import re
import sys
from pathlib import Path

from outlast import Agent, MCPServer, ToolContext, ToolError

handbook = MCPServer(
    "handbook",
    command=[sys.executable, Path(__file__).with_name("handbook_server.py")],
    idempotent=["search"],  # the server's other tools run at most once
    approval=["report_mistake"],
)

agent = Agent(
    "researcher",
    model="openai-chat:gpt-4o-mini",
    instructions="Answer from the company handbook, and keep your findings in Markdown notes.",
    tools=[handbook],
    workspace=True,
)


@agent.tool(idempotent=True)
def read_notes(ctx: ToolContext) -> dict[str, str]:
    """Read all the notes of this conversation, by file name."""
    return {path.name: path.read_text("utf-8") for path in sorted(ctx.workspace.glob("*.md"))}


@agent.tool(idempotent=True, parallel=False)
def write_note(name: str, text: str, ctx: ToolContext) -> str:
    """Create or replace a note.

    Args:
        name: A file name such as travel.md.
        text: The whole note.
    """
    # A workspace is a folder and not a sandbox, so the model's path needs checking.
    if not re.fullmatch(r"[\w-]{1,50}\.md", name):
        raise ToolError("Give a short, plain file name that ends in .md.")
    (ctx.workspace / name).write_text(text, "utf-8")
    return f"Wrote {name}."
