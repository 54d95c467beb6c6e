"""A small MCP server that speaks over stdio. Put any other in its place."""

from pathlib import Path

from mcp.server.mcpserver import MCPServer

PAGES = {
    "travel": "Take the train for journeys under five hours. Hotels may cost 140 euros a night.",
    "leave": "Everyone has 28 days of leave a year. Five of them can be carried over.",
}

server = MCPServer("handbook", log_level="WARNING")


@server.tool()
def search(word: str) -> str:
    """Find the handbook's pages that have a word."""
    pages = (f"{title}: {text}" for title, text in PAGES.items())
    return "\n".join(page for page in pages if word.lower() in page.lower()) or "Nothing found."


@server.tool()
def report_mistake(page: str, mistake: str) -> str:
    """Tell the handbook's editors about a mistake."""
    with Path("mistakes.log").open("a", encoding="utf-8") as log:
        print(f"{page}: {mistake}", file=log)
    return "Reported."


if __name__ == "__main__":
    server.run()
