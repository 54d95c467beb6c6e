"""An agent inside a FastAPI app. The two share their users and their data."""

from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from fastapi.requests import HTTPConnection

from outlast import Agent, Caller, Host, ToolContext

SESSIONS = {"alice-token": "alice", "bob-token": "bob"}  # stands for your own sign-in


class Todos:
    """Stands for your own database."""

    def __init__(self) -> None:
        self._by_user: dict[str, dict[str, str]] = {}

    async def add(self, user: str, key: str, text: str) -> None:
        self._by_user.setdefault(user, {})[key] = text

    async def of(self, user: str) -> list[str]:
        return list(self._by_user.get(user, {}).values())


def signed_in(connection: HTTPConnection) -> Caller:
    token = connection.headers.get("authorization", "").removeprefix("Bearer ")
    if token not in SESSIONS:
        raise HTTPException(401, "Sign in first.")
    return Caller(SESSIONS[token])


agent = Agent[Todos]("todo", model="openai-chat:gpt-4o-mini", instructions="Keep a to-do list.")


@agent.tool(idempotent=True)  # a repeat has the same key, so it adds nothing
async def add_todo(text: str, ctx: ToolContext[Todos]) -> str:
    """Add something to the user's list."""
    await ctx.deps.add(ctx.caller.owner, ctx.idempotency_key, text)
    return "Added."


todos = Todos()
host = Host([agent], deps=todos, authenticate=signed_in)


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with host:
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/agents", host.app)


@app.get("/todos")
async def list_todos(caller: Annotated[Caller, Depends(signed_in)]) -> list[str]:
    return await todos.of(caller.owner)
