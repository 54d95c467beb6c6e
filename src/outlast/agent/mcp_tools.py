"""Keeps an MCP server connected and listed, and presents what it lists as tools."""

import asyncio
import contextlib
import itertools
import re
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jsonschema
import referencing
from mcp import types

from outlast.agent.context import ToolContext
from outlast.agent.mcp_connection import Connection, NotSent, over_http, over_stdio
from outlast.agent.tools import MAX_PROBLEMS, ApprovalRule, Arguments, Tool, ToolError, log
from outlast.core.messages import ToolSpec

if TYPE_CHECKING:
    from outlast.agent.mcp_server import MCPServer

RELIST_S = 300


class Link:
    """A server's current connection and tools."""

    def __init__(self, server: "MCPServer") -> None:
        self._server = server
        self._connection: Connection | None = None
        self._connections: set[Connection] = set()  # retired ones stay until their calls end
        self._tools: list[Tool] | None = None
        self._listing: asyncio.Task[str | None] | None = None
        self._listed_at = 0.0
        self._closed = False

    async def tools(self) -> list[Tool]:
        if self._tools is None and (problem := await asyncio.shield(self._list_soon())):
            raise ConnectionError(f"The tools of {self._server} cannot be listed: {problem}.")
        if time.monotonic() - self._listed_at > RELIST_S:
            self._list_soon()
        return self._tools or []

    async def call(self, name: str, ctx: ToolContext) -> types.CallToolResult:
        problem: object = None
        for _ in range(2):  # a server that has restarted costs one call that never arrives
            is_up = self._connection is not None and self._connection.usable
            if not is_up and (problem := await asyncio.shield(self._list_soon())):
                continue
            assert self._connection is not None
            try:
                return await self._connection.call(name, ctx.arguments, ctx.idempotency_key)
            except NotSent as error:
                problem = error
            except ConnectionError as error:
                raise ConnectionError(f"{self._server} failed during the call: {error}.") from None
            except asyncio.CancelledError:
                self._list_soon()  # if the server has hung, this replaces it
                raise
        raise ToolError(f"The call was not made, because {self._server} is unavailable: {problem}.")

    async def aclose(self) -> None:
        self._closed = True
        for connection in self._connections:
            connection.close()
        tasks = [self._listing, *(connection.holder for connection in self._connections)]
        if running := [task for task in tasks if task is not None]:
            await asyncio.wait(running)

    def _list_soon(self) -> "asyncio.Task[str | None]":
        """All who wait share one listing, so a hundred turns start one server."""
        if self._listing is None or self._listing.done():
            self._listing = asyncio.create_task(self._list())
        return self._listing

    async def _list(self) -> str | None:
        """Connect if need be, and list the tools. Returns what went wrong, if anything."""
        if self._closed:
            return "the host is shutting down"
        self._listed_at = time.monotonic()
        if self._connection is None or not self._connection.usable:
            self._connect()
        assert self._connection is not None
        try:
            listed = await self._connection.list_tools(self._server.connect_timeout_s)
            self._tools = self._offer(listed)
        except (ConnectionError, ValueError) as error:
            if not self._closed:
                log.warning("The tools of %s cannot be listed: %s.", self._server, error)
            return str(error)
        return None

    def _connect(self) -> None:
        if self._connection is not None:
            self._connection.retire()
        server = self._server
        if server.command:
            transport = over_stdio(list(map(str, server.command)), dict(server.env), server.cwd)
        else:
            # A token read from a file usually ends in a newline.
            headers = {name: value.strip() for name, value in server.headers.items()}
            transport = over_http(str(server.url).strip(), headers, server.connect_timeout_s)
        self._connection = connection = Connection(transport)
        self._connections.add(connection)
        connection.holder.add_done_callback(lambda _: self._connections.discard(connection))

    def _offer(self, listed: list[types.Tool]) -> list[Tool]:
        server, names = self._server, {each.name for each in listed}
        # A misspelt name in `approval` would otherwise let the real tool run unasked.
        for option in ("allow", "idempotent", "approval"):
            named = getattr(server, option)
            if named and named is not True and (unknown := sorted(set(named) - names)):
                raise ValueError(
                    f"{option} names {unknown[0]!r}, but the server has only {sorted(names)}"
                )
        allowed = names if server.allow is None else server.allow
        return [MCPTool(each, server, self) for each in listed if each.name in allowed]


class MCPTool(Tool):
    """It has no probe, because cancelling a call only asks the server to stop."""

    def __init__(self, listed: types.Tool, server: "MCPServer", link: Link) -> None:
        schema = {"type": "object", "properties": {}, **listed.input_schema}
        super().__init__(
            ToolSpec(_model_name(server.prefix + listed.name), listed.description or "", schema),
            repeat="idempotent" if _is_idempotent(listed, server) else "never",
            approval=_approval_rule(listed.name, server),
            parallel=server.parallel,
            timeout_s=server.timeout_s,
            max_output_chars=server.max_output_chars,
        )
        self.server = server.name
        self._name = listed.name
        self._link = link

    def _check(self, arguments: Arguments) -> Arguments:
        schema, problems = self.spec.parameters, []
        with contextlib.suppress(Exception):  # where the schema is faulty, the server must judge
            kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
            # With an empty registry, a $ref is never fetched.
            errors = kind(schema, registry=referencing.Registry()).iter_errors(arguments)
            for error in itertools.islice(errors, MAX_PROBLEMS):
                problems.append(f"{error.json_path}: {error.message}")
        if problems:
            raise self._invalid(problems)
        return arguments

    async def _call(self, ctx: ToolContext) -> object:
        self._check(ctx.arguments)
        result = await self._link.call(self._name, ctx)
        output: Any = "\n".join(map(_block_text, result.content)) or result.structured_content
        if result.is_error:
            raise ToolError(output or "The tool reported an error, and gave no reason.")
        return output


def _is_idempotent(listed: types.Tool, server: "MCPServer") -> bool:
    named, hints = server.idempotent, listed.annotations
    if server.trust_hints and hints and (hints.read_only_hint or hints.idempotent_hint):
        return True
    return named if isinstance(named, bool) else listed.name in named


def _approval_rule(name: str, server: "MCPServer") -> ApprovalRule:
    rules = server.approval
    if isinstance(rules, Mapping):
        rule: ApprovalRule = rules.get(name, False)
        return rule
    return rules if isinstance(rules, bool) else name in rules


def _model_name(name: str) -> str:
    """MCP allows names that providers reject, such as `files.read`."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return (name if re.match(r"[A-Za-z_]", name) else f"_{name}")[:64]


def _block_text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text):
            return text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return f"[Link to {block.name}: {block.uri}]"
    return f"[Left out: {block.type} content, which is not text.]"
