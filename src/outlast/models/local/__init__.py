"""A model on this machine: llama.cpp in a child process, reached through Chat Completions."""

import asyncio
import json
import os
import secrets
import subprocess
import sys
import threading
from collections.abc import AsyncGenerator
from concurrent.futures import Future
from contextlib import aclosing
from dataclasses import KW_ONLY, dataclass
from importlib.util import find_spec
from typing import Any

from outlast.core.messages import ModelRequest
from outlast.core.parts import ModelError, Part
from outlast.models.local.guided import guided_stream
from outlast.models.openai_chat import OpenAIChat

_EXTRA = ("gguf", "huggingface_hub", "numpy", "xllamacpp")


@dataclass(eq=False)
class LocalModel:
    """`local:SOURCE`: a GGUF file, a folder, or a Hugging Face `OWNER/REPO[:QUANTISATION]`."""

    source: str
    _: KW_ONLY
    context_tokens: int = 8192
    prefill: bool = True

    def __post_init__(self) -> None:
        self.name = f"local:{self.source}"
        self._child: _Child | None = None
        self._chat = OpenAIChat(
            self.name, api_key=secrets.token_urlsafe(), headers={"connection": "close"}
        )

    async def open(self) -> None:
        """Downloads and loads the model, unless it is running already."""
        await self._serving()

    async def aclose(self) -> None:
        child, self._child = self._child, None
        if child:
            child.process.kill()
            await asyncio.to_thread(child.process.wait)
        await self._chat.aclose()

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Part, None]:
        server = await self._serving()
        self._chat.base_url = server["url"]
        call = (
            self._chat.stream(request)
            if server["knows_tools"]
            else guided_stream(self._chat, request)
        )
        async with aclosing(call) as parts:
            async for part in parts:
                yield part

    async def _serving(self) -> dict[str, Any]:
        if not all(find_spec(module) for module in _EXTRA):
            raise ModelError(
                "model_misconfigured",
                f"{self.name} needs Outlast's `local` extra. "
                "In Outlast's folder, run: pip install '.[local]'",
            )
        if self._child is None or self._child.process.poll() is not None:
            self._child = _Child(
                source=self.source, context_tokens=self.context_tokens, key=self._chat.api_key
            )
        child = self._child
        report = await asyncio.shield(asyncio.wrap_future(child.report))
        if "error" in report:
            child.process.kill()
            await asyncio.to_thread(child.process.wait)
            raise ModelError("model_misconfigured", f"{self.name} cannot start: {report['error']}")
        return report


class _Child:
    """The server process. Tied to no event loop, and shared by all who wait for it."""

    def __init__(self, **orders: object) -> None:
        self.report: Future[dict[str, Any]] = Future()
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "outlast.models.local.server"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C must not stop the model while the host drains
        )
        orders["host_pid"] = os.getpid()
        threading.Thread(target=self._await_report, args=(orders,), daemon=True).start()

    def _await_report(self, orders: dict[str, object]) -> None:
        assert self.process.stdin and self.process.stdout
        try:
            with self.process.stdout, self.process.stdin:
                self.process.stdin.write(json.dumps(orders).encode())
                self.process.stdin.close()
                report = json.loads(self.process.stdout.readline())
        except (OSError, ValueError):
            report = {"error": f"llama.cpp exited with status {self.process.wait()}."}
        self.report.set_result(report)
