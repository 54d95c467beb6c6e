"""HTTP and server-sent events, with every fault turned into an error that says what failed.

It uses urllib because that loads several times faster than any other HTTP client.
"""

import io
import time
import urllib.error
import urllib.request
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from http.client import HTTPException, HTTPResponse
from typing import Any
from urllib.parse import SplitResult, quote, urlencode, urlsplit

import msgspec

from outlast.client.errors import ClientError, HTTPError, Oversized, ProtocolError, Unreachable
from outlast.client.wire import NOTE, SNAPSHOT, Event, parse_event

LIMIT_MIB = 16
_NOTE_PREFIX = ": outlast "
LIMIT_BYTES = LIMIT_MIB << 20
REPLY_TIMEOUT_S = 30.0
SILENCE_TIMEOUT_S = 300.0  # for work in progress: not every server sends keep-alives
_QUOTED_CHARACTERS = 500

Events = Generator[Event, None, None]


class Reply:
    """An open, successful reply. Each way of reading it also closes it."""

    def __init__(self, body: HTTPResponse, doing: str) -> None:
        self._body = body
        self.doing = doing
        self.status = body.status
        self.headers = body.headers

    def read(self) -> bytes:
        with self._reading():
            data = self._body.read(LIMIT_BYTES + 1)
            if len(data) > LIMIT_BYTES:
                raise self._oversized("reply")
            if self._body.length:
                raise ConnectionError("the reply was cut short")
        return data

    def json(self) -> Any:
        return self._decode(self.read(), "reply")

    def events(self) -> Events:
        if self.headers.get_content_type() != "text/event-stream":
            yield parse_event({"type": SNAPSHOT, "response": self.json()})
            return
        with self._reading():
            for is_note, data in self._blocks():
                if data == "[DONE]":
                    return
                value = self._decode(data, "event")
                yield parse_event({"type": NOTE, "note": value} if is_note else value)

    def _blocks(self) -> Iterator[tuple[bool, str]]:
        """The data of each whole event or note. One that the connection cut off is dropped."""
        text = io.TextIOWrapper(self._body, "utf-8-sig", "replace")
        lines: list[str] = []
        size_bytes = 0
        while line := text.readline(LIMIT_BYTES + 1):
            size_bytes += len(line.encode())
            if size_bytes > LIMIT_BYTES:
                raise self._oversized("event")
            if line.startswith("data:"):
                lines.append(line[5:])
            elif line.startswith(_NOTE_PREFIX) and line.endswith("\n"):
                yield True, line.removeprefix(_NOTE_PREFIX)
            elif line == "\n":
                if data := "".join(lines).strip():
                    yield False, data
                lines, size_bytes = [], 0

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with self._body:
                yield
        except (OSError, HTTPException) as error:
            raise Unreachable(f"{self.doing}: {_describe(error)}.") from None

    def _decode(self, data: bytes | str, what: str) -> Any:
        try:
            return msgspec.json.decode(data)
        except (ValueError, RecursionError) as error:
            raise ProtocolError(f"{self.doing}: malformed {what} ({error}).") from None

    def _oversized(self, what: str) -> ProtocolError:
        return Oversized(f"{self.doing}: one {what} is over the limit of {LIMIT_MIB} MiB.")


class Transport:
    def __init__(self, endpoint: str, api_key: str | None) -> None:
        self.dial(endpoint)
        self.endpoint = self._url._replace(query="").geturl()
        self._api_key = (api_key or "").strip()
        if not (self._api_key.isascii() and self._api_key.isprintable()):
            raise ClientError("The API key has characters that no key has. Copy it again.")

    def dial(self, url: str) -> None:
        """Send requests there from now on. `endpoint` stays the server's name."""
        self._url = _split(url)
        # With no handler for redirects, the key never travels to another address.
        self._opener = urllib.request.OpenerDirector()
        self._opener.add_handler(urllib.request.HTTPHandler())
        self._opener.add_handler(urllib.request.HTTPSHandler())
        if self._url.hostname not in ("localhost", "127.0.0.1", "::1"):
            self._opener.add_handler(urllib.request.ProxyHandler())

    def send(
        self,
        operation: str,
        method: str,
        *path: str,
        query: Mapping[str, object] | None = None,
        body: object = None,
        headers: Mapping[str, str] | None = None,
        timeout_s: float = REPLY_TIMEOUT_S,
    ) -> Reply:
        """Make one request. `operation` completes "Could not ..." in its errors."""
        doing = f"Could not {operation} at {self.endpoint}"
        try:
            data = None if body is None else msgspec.json.encode(body)
            address = self._address(path, query or {})
        except UnicodeEncodeError:
            raise ClientError(f"{doing}: the text is not valid UTF-8.") from None
        request = urllib.request.Request(address, data, dict(headers or {}), method=method)
        request.add_header("User-Agent", "outlast")
        if data is not None:
            request.add_header("Content-Type", "application/json")
        if self._api_key:
            request.add_header("Authorization", f"Bearer {self._api_key}")
        try:
            response = self._opener.open(request, timeout=timeout_s)
        except urllib.error.URLError as error:  # raised only until the request is fully written
            raise Unreachable(f"{doing}: {_describe(error.reason)}.", sent=False) from None
        except (OSError, HTTPException) as error:
            raise Unreachable(f"{doing}: {_describe(error)}.") from None
        reply = Reply(response, doing)
        if not 200 <= reply.status < 300:
            raise self._refusal(reply, f"{doing}: HTTP {reply.status} {response.reason}".strip())
        return reply

    def _address(self, path: tuple[str, ...], query: Mapping[str, object]) -> str:
        if "" in path:
            raise ClientError("The id is empty.")
        given = urlencode({name: value for name, value in query.items() if value is not None})
        return self._url._replace(
            path="/".join([self._url.path, *(quote(part, safe="") for part in path)]),
            query="&".join(filter(None, [self._url.query, given])),
        ).geturl()

    def _refusal(self, reply: Reply, summary: str) -> HTTPError:
        detail, code = "", None
        with suppress(ClientError, ValueError, RecursionError, LookupError, TypeError):
            detail = reply.read().decode(errors="replace")
            error = msgspec.json.decode(detail)["error"]
            detail, code = str(error["message"]), error.get("code")
        if self._api_key:
            detail = detail.replace(self._api_key, "[key]")
        detail = " ".join(detail[:_QUOTED_CHARACTERS].split())
        message = ": ".join(filter(None, [summary, detail])).rstrip(".") + "."
        return HTTPError(message, reply.status, code, _retry_after_s(reply.headers["Retry-After"]))


def _split(endpoint: str) -> SplitResult:
    endpoint = endpoint.strip()
    with suppress(ValueError):
        url = urlsplit(endpoint)
        if url.username is not None:
            raise ClientError("The endpoint must not hold a password. Give an API key instead.")
        plain = endpoint.isascii() and endpoint.isprintable() and " " not in endpoint
        host = (url.hostname or "").encode("idna")  # like the port, it raises if it is invalid
        if plain and url.scheme in ("http", "https") and host and url.port != 0:
            return url._replace(path=url.path.rstrip("/"), fragment="")
    raise ClientError("The endpoint must be a URL such as http://127.0.0.1:8088/v1.")


def _describe(error: object) -> str:
    if isinstance(error, HTTPException):
        return "the connection broke"
    return getattr(error, "strerror", None) or str(error)


def _retry_after_s(header: str | None) -> float | None:
    """The header holds seconds or a date."""
    with suppress(ValueError):
        return max(0.0, float(header or ""))
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(header or "").timestamp() - time.time())
    return None
