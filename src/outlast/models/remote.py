"""One streamed HTTP attempt at a provider, whatever its dialect."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing, suppress
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache
from itertools import groupby
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import SplitResult, urlsplit

from msgspec.structs import replace

from outlast.core.messages import ModelRequest, Text
from outlast.core.parts import Finish, Heartbeat, ModelError, Part, Reasoning
from outlast.models.reading import Reader
from outlast.models.wire import Json, encode, present

if TYPE_CHECKING:
    from outlast.models.transport import Transport

MAX_MESSAGE_CHARS = 2000
_MIN_SECRET_CHARS = 8  # shorter values are placeholders, and would match ordinary words


@dataclass(eq=False)
class RemoteModel(ABC):
    """`base_url` and `api_key` default to the provider's variables, read at each call.

    `extra_body` is laid over each request's top-level fields, and None there removes one.
    """

    model: str
    _: KW_ONLY
    base_url: str | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    extra_body: Mapping[str, Any] = field(default_factory=dict, repr=False)

    _provider: ClassVar[str]
    _default_url: ClassVar[str]
    _path: ClassVar[str]
    _url_variable: ClassVar[str]
    _key_variable: ClassVar[str]

    def __post_init__(self) -> None:
        self.name = f"{self._provider}:{self.model}"
        self._transport: Transport | None = None

    @abstractmethod
    def _body(self, request: ModelRequest, origin: str) -> Json: ...

    @abstractmethod
    def _reader(self, request: ModelRequest, origin: str) -> Reader: ...

    def _with_extra_body(self, body: Json) -> Json:
        return present(**{**body, **self.extra_body})

    def _adapt(self, error: ModelError, sent: Json) -> bool:
        """Learns from a refusal. True if the request will be different when it is made again."""
        return False

    def _own_headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def _base_url(self) -> str:
        return self.base_url or os.environ.get(self._url_variable, "").strip() or self._default_url

    def _key(self) -> str:
        key = os.environ.get(self._key_variable, "") if self.api_key is None else self.api_key
        return key.strip()

    def stream(self, request: ModelRequest) -> AsyncGenerator[Part, None]:
        # A prefill that ends in space is refused or derails the model, whose tokens begin with it.
        kept = request.prefill.rstrip()
        if space := request.prefill[len(kept) :]:
            return _without_leading(space, self._attempt(replace(request, prefill=kept)))
        return self._attempt(request)

    async def _attempt(self, request: ModelRequest) -> AsyncGenerator[Part, None]:
        key, url = self._key(), self._url()
        # Signatures and encrypted reasoning are good for one model at one provider.
        origin = f"{self.name}@{url.hostname}"
        body = self._with_extra_body(self._body(request, origin))
        headers = self._own_headers(key) | {k.lower(): v for k, v in self.headers.items()}
        reader = self._reader(request, origin)

        failure = None
        try:
            async with aclosing(self._connect().post(url, headers, encode(body), reader)) as reads:
                async for _ in reads:
                    for part in _take(reader):
                        yield part
            reader.close()
        except ModelError as error:
            if not error.transient and self._adapt(error, body):
                error.transient, error.retry_after_s = True, 0
            failure = self._presentable(error, key, url)
        for part in _take(reader):
            yield part
        if reader.usage:
            yield reader.usage
        if failure:
            raise failure
        if reader.reason:
            yield Finish(reader.reason)

    async def aclose(self) -> None:
        transport, self._transport = self._transport, None
        if transport and transport.loop is asyncio.get_running_loop():
            await transport.aclose()

    def _connect(self) -> "Transport":
        if not self._transport or self._transport.loop is not asyncio.get_running_loop():
            from outlast.models.transport import Transport  # aiohttp is slow to import

            self._transport = Transport()
        return self._transport

    def _url(self) -> SplitResult:
        if url := _endpoint(self._base_url(), self._path):
            return url
        raise ModelError(
            "model_misconfigured",
            f"The address of {self.name} is not an http:// or https:// URL. "
            f"Check {self._url_variable}, or the model's base_url.",
        )

    def _presentable(self, error: ModelError, key: str, url: SplitResult) -> ModelError:
        """The error as clients may see it: short, and without the secrets that providers echo."""
        message = error.message
        values = (word for value in self.headers.values() for word in value.split())
        for secret in (key, url.password or "", url.query, *values):
            if len(secret) >= _MIN_SECRET_CHARS:
                message = message.replace(secret, "[hidden]")
        message = " ".join(message.split())[:MAX_MESSAGE_CHARS]
        if error.code == "provider_unauthorized" and not key:
            message += f" ({self._key_variable} is not set.)"
        return ModelError(
            error.code, message, transient=error.transient, retry_after_s=error.retry_after_s
        )


def missing_key(model: object) -> str | None:
    """The variable that the model lacks. Only a provider's own service is known to need one."""
    if not isinstance(model, RemoteModel) or model._key() or model.headers:
        return None
    hosted = model._base_url() == model._default_url and model._default_url.startswith("https:")
    return model._key_variable if hosted else None


@lru_cache(maxsize=64)
def _endpoint(base_url: str, path: str) -> SplitResult | None:
    with suppress(ValueError):
        url = urlsplit(base_url)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url._replace(path=url.path.rstrip("/") + path)
    return None


async def _without_leading(
    space: str, parts: AsyncGenerator[Part, None]
) -> AsyncGenerator[Part, None]:
    async with aclosing(parts):
        async for part in parts:
            if space and isinstance(part, Text):
                text = part.text
                while space and text.startswith(space[0]):
                    space, text = space[1:], text[1:]
                if not text:
                    continue
                space, part = "", Text(text)
            yield part


def _take(reader: Reader) -> list[Part]:
    parts, reader.parts = reader.parts, []
    return list(_merged(parts)) if len(parts) > 1 else parts


def _merged(parts: list[Any]) -> Iterator[Part]:
    """Deltas that arrived in one read travel on as one, which spares every later stage."""
    for kind, run in groupby(parts, type):
        if kind is Text or kind is Reasoning:
            yield kind("".join([part.text for part in run]))
        elif kind is Heartbeat:
            yield Heartbeat()
        else:
            yield from run
