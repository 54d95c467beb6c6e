"""A client of the Agent Host Protocol, over a real WebSocket."""

import asyncio
import base64
import contextlib
import itertools
import json
import uuid

import websockets

from outlast.testing import until
from tests.ahp.reducer import reduce

ROOT = "ahp-root://"


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code, self.data = error["code"], error.get("data")


def address(url, key=None):
    return url.replace("http", "ws").removesuffix("/v1") + (f"/?tkn={key}" if key else "/")


def chat_of(session):
    return "ahp-chat://default/" + base64.urlsafe_b64encode(session.encode()).decode().rstrip("=")


def message(text, **extras):
    return {"text": text, "origin": {"kind": "user"}, **extras}


@contextlib.asynccontextmanager
async def connect(url, key=None, *, greet=True, **options):
    async with websockets.connect(address(url, key), max_size=None, proxy=None, **options) as ws:
        client = Client(ws)
        try:
            if greet:
                await client.initialize()
            yield client
        finally:
            await ws.close()
            await client.reading


class Client:
    def __init__(self, socket):
        self.socket, self.id = socket, str(uuid.uuid4())
        self.states, self.envelopes, self.news, self.replies = {}, [], [], {}
        self.echoes = {}  # by clientSeq
        self.server_seq = 0
        self._numbers = itertools.count(1)
        self.reading = asyncio.create_task(self._read())

    async def _read(self):
        with contextlib.suppress(websockets.ConnectionClosed):
            async for frame in self.socket:
                self._take(json.loads(frame))

    def _take(self, frame):
        if "id" in frame:
            self.replies[frame["id"]] = frame
            result = frame.get("result") or {}
            for each in filter(None, [result.get("snapshot"), *result.get("snapshots", [])]):
                self.states[each["resource"]] = each["state"]
        elif frame["method"] != "action":
            self.news.append((frame["method"], frame["params"]))
        else:
            envelope = frame["params"]
            assert envelope["serverSeq"] > self.server_seq
            self.server_seq = envelope["serverSeq"]
            self.envelopes.append(envelope)
            if envelope.get("origin", {}).get("clientId") == self.id:
                self.echoes[envelope["origin"]["clientSeq"]] = envelope
            if "rejectionReason" not in envelope and envelope["channel"] in self.states:
                reduce(self.states[envelope["channel"]], envelope["action"])

    async def until(self, condition):
        def met():
            if not (result := condition()) and self.reading.done():
                self.reading.result()
                raise ConnectionError(f"Closed: {self.socket.close_code}")
            return result

        return await until(met)

    async def send(self, method, params, **fields):
        frame = {"jsonrpc": "2.0", "method": method, "params": params, **fields}
        await self.socket.send(json.dumps(frame))

    async def call(self, method, **params):
        number = next(self._numbers)
        await self.send(method, {"channel": ROOT, **params}, id=number)
        reply = await self.until(lambda: self.replies.pop(number, None))
        if "error" in reply:
            raise RpcError(reply["error"])
        return reply["result"]

    async def initialize(self, *versions):
        offer = {"protocolVersions": versions or ["0.9.0"], "initialSubscriptions": [ROOT]}
        return await self.call("initialize", clientId=self.id, **offer)

    async def reconnect(self, earlier):
        self.id, self.server_seq, self._numbers = earlier.id, earlier.server_seq, earlier._numbers
        seen = {"lastSeenServerSeq": self.server_seq, "subscriptions": list(earlier.states)}
        return await self.call("reconnect", clientId=self.id, **seen)

    async def post(self, channel, type, /, client_seq=None, **fields):
        number = next(self._numbers) if client_seq is None else client_seq
        self.echoes.pop(number, None)
        params = {"channel": channel, "clientSeq": number, "action": {"type": type, **fields}}
        await self.send("dispatchAction", params)
        return number

    async def dispatch(self, channel, type, /, **fields):
        """Waits for the echo. Returns the reason if that is a rejection."""
        number = await self.post(channel, type, **fields)
        return (await self.until(lambda: self.echoes.get(number))).get("rejectionReason")

    async def new_chat(self, session=None):
        session = session or f"shop:/{uuid.uuid4()}"
        await self.call("createSession", channel=session, provider="shop")
        return await self.join(session)

    async def join(self, session):
        await self.call("subscribe", channel=session)
        await self.call("subscribe", channel=self.states[session]["defaultChat"])
        return Chat(self, session)

    async def sessions(self):
        return (await self.call("listSessions"))["items"]


class Chat:
    def __init__(self, client, session):
        self.client, self.session, self.uri = client, session, chat_of(session)

    @property
    def state(self):
        return self.client.states[self.uri]

    @property
    def turns(self):
        return [*self.state["turns"], *filter(None, [self.state.get("activeTurn")])]

    @property
    def parts(self):
        return self.turns[-1]["responseParts"] if self.turns else []

    @property
    def story(self):
        """The last turn's parts, in short."""
        return [describe(part) for part in self.parts]

    @property
    def queued(self):
        return [each["message"]["text"] for each in self.state.get("queuedMessages", [])]

    async def do(self, name, **fields):
        return await self.client.dispatch(self.uri, f"chat/{name}", **fields)

    async def say(self, text, turn_id="t1", **extras):
        started = {"startedAt": "2026-01-01T00:00:00.000Z", "message": message(text, **extras)}
        return await self.do("turnStarted", turnId=turn_id, **started)

    async def leave(self, text, id, kind="queued"):
        return await self.do("pendingMessageSet", kind=kind, id=id, message=message(text))

    async def shows(self, entry):
        await self.client.until(lambda: entry in self.story)

    async def asks(self):
        await self.client.until(lambda: self.state["status"] == 24)
        return self.parts[-1]["toolCall"]["toolCallId"]

    async def ended(self, turns=1):
        """The states of all the turns, once this many have ended."""
        await self.client.until(lambda: len(self.state["turns"]) >= turns)
        return [turn["state"] for turn in self.state["turns"]]


def describe(part):
    match part["kind"]:
        case "markdown":
            return part["content"]
        case "toolCall":
            call = part["toolCall"]
            return call.get("pastTenseMessage") or f"{call['toolName']} {call['status']}"
        case "error":
            return f"error {part['error']['errorType']}"
    return part["kind"]
