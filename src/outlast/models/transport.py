"""The sockets under the adapters: a connection pool, proxies, and faults as ModelErrors."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import SplitResult
from urllib.request import getproxies, proxy_bypass

import aiohttp

from outlast.core.parts import ModelError
from outlast.models import http_status
from outlast.models.errors import from_response
from outlast.models.reading import Reader
from outlast.models.sse import ErrorData, EventParser
from outlast.models.wire import MalformedEvent

CONNECT_TIMEOUT_S = 15
MAX_ERROR_BYTES = 64 * 1024
_KEEP_ALIVE_S = 4  # under the 5 s after which many servers hang up, so that reuse rarely races it
_LAST_CHUNK_WAIT_S = 0.05


class Transport:
    """Belongs to the event loop that made it."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._proxies: dict[SplitResult, str | None] = {}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_S),
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_TIMEOUT_S),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={
                "accept": "text/event-stream",
                "accept-encoding": "identity",
                "content-type": "application/json",
                "user-agent": "outlast",
            },
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def post(
        self, url: SplitResult, headers: dict[str, str], body: bytes, reader: Reader
    ) -> AsyncGenerator[None, None]:
        """Gives `reader` the response's events, and yields after each read from the socket."""
        try:
            async with await self._send(url, headers, body) as response:
                http_status.note(response.status)
                _distrust_keep_alive(response)
                if response.status != 200:
                    raise from_response(response.status, response.headers, await _start(response))
                parser = EventParser()
                preamble: bytes | None = b""  # what came before the first event
                while chunk := await response.content.readany():
                    events = parser.feed(chunk)
                    if preamble is not None:
                        preamble = None if events else (preamble + chunk)[:MAX_ERROR_BYTES]
                    for event in events:
                        _read(reader, event)
                        if reader.done:
                            await _keep_connection(response)
                            return
                    yield
                if preamble and preamble.lstrip().startswith((b"{", b"[", b"<")):
                    raise _not_a_stream(response, preamble)
                with suppress(MalformedEvent):  # half an event is just a stream that was cut off
                    for event in parser.flush():
                        _read(reader, event)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            if not reader.reason:
                raise _connection_error(url, error) from None

    async def _send(
        self, url: SplitResult, headers: dict[str, str], body: bytes
    ) -> aiohttp.ClientResponse:
        if url not in self._proxies:
            self._proxies[url] = proxy_for(url)
        try:
            # A redirect would carry the key to an address that nobody configured.
            return await self._session.post(
                url.geturl(),
                data=body,
                headers=headers,
                proxy=self._proxies[url],
                allow_redirects=False,
            )
        except aiohttp.ClientConnectionError:
            raise
        except ValueError:
            raise ModelError(
                "model_misconfigured",
                f"No request to {url.hostname} can be made from the model's URL, key, headers "
                "and proxy. Check them for stray characters.",
            ) from None


def proxy_for(url: SplitResult) -> str | None:
    """aiohttp's own `trust_env` would use a thread per request, and would also read ~/.netrc."""
    host = url.hostname or ""
    with suppress(ValueError):
        if host == "localhost" or ip_address(host).is_loopback:
            return None
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(f"{host}:{url.port}" if url.port else host):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _read(reader: Reader, event: bytes) -> None:
    if isinstance(event, ErrorData):
        raise from_response(200, {}, event)
    reader.read(event)


async def _start(response: aiohttp.ClientResponse) -> bytes:
    """As much of an error's body as arrives, up to the limit. Its status counts regardless."""
    body = b""
    with suppress(aiohttp.ClientError):
        while chunk := await response.content.read(MAX_ERROR_BYTES - len(body)):
            body += chunk
    return body


def _distrust_keep_alive(response: aiohttp.ClientResponse) -> None:
    """llama.cpp offers to keep a connection, then closes it just after a stream."""
    protocol = response.connection.protocol if response.connection else None
    if protocol is not None and response.headers.get("server") == "llama.cpp":
        protocol.force_close()


async def _keep_connection(response: aiohttp.ClientResponse) -> None:
    """A connection returns to the pool only if its body was read to the end."""
    if not response.content.is_eof():
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_CHUNK_WAIT_S):
                await response.content.wait_eof()


def _not_a_stream(response: aiohttp.ClientResponse, body: bytes) -> ModelError:
    if b'"error"' in body:
        return from_response(response.status, response.headers, body)
    return ModelError(
        "invalid_response",
        f"{response.url.host} answered with {response.content_type}, not an event stream. "
        "Check the model's base URL.",
    )


def _connection_error(url: SplitResult, error: Exception) -> ModelError:
    """Uses none of aiohttp's messages that quote a URL, since a proxy's may hold a password."""
    transient = True
    match error:
        case aiohttp.ClientHttpProxyError():
            why = f"the proxy answered HTTP {error.status}"
            transient = error.status >= 500
        case aiohttp.ClientConnectorCertificateError():
            why = f"{error.certificate_error}. SSL_CERT_FILE names the authorities to trust"
            transient = False
        case aiohttp.ClientProxyConnectionError():
            why = "the proxy cannot be reached"
        case aiohttp.ClientConnectorError():
            why = str(error.os_error)
        case TimeoutError():
            why = "it timed out"
        case _:
            why = "it broke before the answer was complete"
    address = url.netloc.rpartition("@")[2]
    message = f"The connection to {address} failed: {why}."
    return ModelError("connection_failed", message, transient=transient)
