"""A Responses server on a real socket that answers each route from a list, faults included."""

import json
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

CREATE = "POST /responses"
FOLLOW = "GET /responses/r1?stream"
SNAPSHOT = "GET /responses/r1"
CANCEL = "POST /responses/r1/cancel"
RETRY = "POST /responses/r1/retry"
MODELS = "GET /models"

DROP = object()  # as a reply or in a stream: cut the connection
HOLD = object()  # in a stream: stay silent until the client leaves

OUTLAST_MODELS = {"data": [{"id": "shop", "owned_by": "outlast"}]}


@dataclass
class Reply:
    status: int
    body: object = ""
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    route: str
    query: dict
    headers: object
    body: object


class Server:
    """A reply is a list (a stream), a dict (JSON), a Reply or DROP. A route's last one repeats."""

    def __init__(self):
        self.replies = defaultdict(list)
        self.requests = []
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.script = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._http.shutdown()
        self._http.server_close()

    def on(self, route, *replies):
        self.replies[route] = list(replies)

    def got(self, route):
        return [request for request in self.requests if request.route == route]

    @property
    def cursors(self):
        return [request.query.get("starting_after") for request in self.got(FOLLOW)]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        script, url = self.server.script, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        route = f"{self.command} {url.path.removeprefix('/v1')}{'?stream' * ('stream' in query)}"
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        script.requests.append(Request(route, query, self.headers, json.loads(body or "null")))
        replies = script.replies[route] or [refusal(404, "No such route.")]
        reply = replies.pop(0) if len(replies) > 1 else replies[0]
        self.close_connection = True
        with suppress(ConnectionError):
            if isinstance(reply, list):
                self._stream(reply)
            elif reply is not DROP:
                self._send(reply if isinstance(reply, Reply) else Reply(200, reply))

    do_POST = do_GET

    def _send(self, reply):
        body = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        self._begin(reply.status, {"Content-Length": len(body), **reply.headers})
        self.wfile.write(body)

    def _stream(self, steps):
        self._begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for step in steps:
            if step is HOLD:
                self.rfile.read()
            if step in (DROP, HOLD):
                return
            if callable(step):
                step()
                continue
            if isinstance(step, dict):
                step = f"event: {step['type']}\ndata: {json.dumps(step)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(step), step))
        self.wfile.write(b"0\r\n\r\n")

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *arguments):
        pass


def refusal(status, message="No.", code=None, retry_after=None):
    headers = {} if retry_after is None else {"Retry-After": retry_after}
    return Reply(status, {"error": {"message": message, "code": code}}, headers)


def message(text):
    return {"type": "message", "content": [{"type": "output_text", "text": text}]}


def superseded(text):
    return {"type": "message", "content": [], "outlast": {"superseded": True, "text": text}}


def response(status, *output, id="r1", **fields):
    items = [message(item) if isinstance(item, str) else item for item in output]
    return {"id": id, "status": status, "model": "shop", "output": items, **fields}


def event(number, kind, **fields):
    return {"type": f"response.{kind}", "sequence_number": number, **fields}


def created(status="in_progress", **fields):
    return event(0, "created", response=response(status, **fields))


def status(number, name, *output, **fields):
    return event(number, name, response=response(name, *output, **fields))


def delta(number, text, index=0):
    return event(number, "output_text.delta", delta=text, output_index=index)


def answer(text, **fields):
    """A whole, untroubled turn."""
    return [created(**fields), delta(1, text), status(2, "completed", text, **fields)]
