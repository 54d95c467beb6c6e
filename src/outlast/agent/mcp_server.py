"""An MCP server as an agent's author describes it. The `mcp` package loads on first use."""

import importlib
import importlib.util
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from types import UnionType
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from outlast.agent.tools import (
    MAX_OUTPUT_CHARS,
    TIMEOUT_S,
    ApprovalRule,
    Tool,
    check_approval,
    check_name,
    check_positive,
)
from outlast.agent.user_code import call_user_code

if TYPE_CHECKING:
    from outlast.agent.mcp_tools import Link


@dataclass(eq=False, repr=False)  # its env, url and headers may hold secrets
class MCPServer:
    """A source of tools, for `Agent(tools=[...])`. By default a call runs at most once.

    Args:
        name: Shown with its calls and approval requests.
        command: The program and its arguments, for a server that speaks over stdio.
        env: Variables for that program. It inherits little more than PATH and HOME.
        cwd: That program's working directory.
        url: The endpoint of a server that speaks streamable HTTP.
        headers: Sent with every request to it.
        allow: Offer only these tools. Here and below, tools go by the server's names for them.
        prefix: Put before each name that the model sees, to keep two servers' tools apart.
        idempotent: The tools that may run again after a crash, or True for all.
        trust_hints: Also count those that the server marks read-only or idempotent.
        approval: The tools that a person confirms, or True for all. In a mapping, each has its
            own rule: a bool, or a function of the arguments.
        parallel: False keeps a call from running beside the other calls of its step.
        timeout_s: How long a call may take.
        connect_timeout_s: How long the server may take to start and list its tools.
        max_output_chars: Longer output is cut, and the model is told so.
    """

    name: str
    _: KW_ONLY
    command: Sequence[str | Path] | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | Path | None = None
    url: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    allow: Collection[str] | None = None
    prefix: str = ""
    idempotent: bool | Collection[str] = False
    trust_hints: bool = False
    approval: bool | Collection[str] | Mapping[str, ApprovalRule] = False
    parallel: bool = True
    timeout_s: float = TIMEOUT_S
    connect_timeout_s: float = 60
    max_output_chars: int = MAX_OUTPUT_CHARS

    def __post_init__(self) -> None:
        check_name(self.name, "an MCP server")
        if importlib.util.find_spec("mcp") is None:
            raise ImportError(f"{self} needs the mcp package. Install Outlast with its mcp extra.")
        self._check_address()
        self._check_rules()
        self._link: Link | None = None

    def __repr__(self) -> str:
        return f"MCP server {self.name!r}"

    async def tools(self) -> Sequence[Tool]:
        """The tools as last listed. Only the first listing is waited for, and can fail."""
        if self._link is None:
            # The import takes about a second, which running turns must not wait for.
            module = await call_user_code(importlib.import_module, "outlast.agent.mcp_tools")
            self._link = self._link or module.Link(self)
        return await self._link.tools()

    async def aclose(self) -> None:
        """Disconnect, and stop the program. The server starts again if it is needed again."""
        link, self._link = self._link, None
        if link is not None:
            await link.aclose()

    def _check_address(self) -> None:
        command = self.command
        if (command is None) == (self.url is None):
            raise ValueError(f"{self} needs either command=[...] or url=..., and not both.")
        if (command is None and (self.env or self.cwd)) or (self.url is None and self.headers):
            raise ValueError(f"{self}: env and cwd go with command, and headers with url.")
        if self.url is not None:
            parts = urlsplit(self.url.strip())
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError(f"{self}: url must look like https://HOST/mcp.")
        elif not (command and _is_list_of(command, str | Path)):
            raise TypeError(f"{self}: command must be a list, such as ['python', 'server.py'].")
        for key, value in {**self.env, **self.headers}.items():
            if not isinstance(value, str):
                raise TypeError(f"{self}: {key!r} must be text, not a {type(value).__name__}.")

    def _check_rules(self) -> None:
        if self.prefix:
            check_name(self.prefix, "a tool's prefix")
        if not (self.allow is None or _is_list_of(self.allow, str)):
            raise TypeError(f"{self}: allow must be a list of tool names.")
        if not (isinstance(self.idempotent, bool) or _is_list_of(self.idempotent, str)):
            raise TypeError(f"{self}: idempotent must be True, False or a list of tool names.")
        if not isinstance(self.trust_hints, bool):
            raise TypeError(f"{self}: trust_hints must be True or False.")
        if isinstance(self.approval, Mapping):
            for name, rule in self.approval.items():
                check_approval(f"{self}, tool {name!r}", rule)
        elif not (isinstance(self.approval, bool) or _is_list_of(self.approval, str)):
            raise TypeError(
                f"{self}: approval must be True, False, a list of tool names, or a mapping from "
                "each name to its rule."
            )
        check_positive(str(self), int, max_output_chars=self.max_output_chars)
        check_positive(
            str(self), float, timeout_s=self.timeout_s, connect_timeout_s=self.connect_timeout_s
        )


def _is_list_of(values: object, kind: type | UnionType) -> bool:
    if isinstance(values, str | Mapping) or not isinstance(values, Collection):
        return False
    return all(isinstance(value, kind) for value in values)
