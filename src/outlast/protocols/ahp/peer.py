"""The sending side of a connection."""

import asyncio

import msgspec
from starlette.websockets import WebSocket, WebSocketDisconnect

from outlast.protocols.ahp.shapes import Dispatch
from outlast.protocols.bodies import Json

STALL_S = 60


class Peer:
    """There is no queue. A slow client holds up its own readers, which then read the store."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._sending = asyncio.Lock()  # it is fair, so frames leave in the order of their numbers
        self.client_id: str | None = None
        self.server_seq = 0

    async def send(self, message: Json) -> None:
        text = msgspec.json.encode({"jsonrpc": "2.0", **message}).decode()
        async with self._sending:
            try:
                async with asyncio.timeout(STALL_S):
                    await self._socket.send_text(text)
            except (TimeoutError, RuntimeError):  # the second is how a closed socket answers
                raise WebSocketDisconnect from None

    async def notify(self, method: str, **params: object) -> None:
        await self.send({"method": method, "params": params})

    async def act(
        self, channel: str, action: Json, cause: Dispatch | None = None, **fields: object
    ) -> None:
        if cause:
            fields["origin"] = {"clientId": self.client_id, "clientSeq": cause.client_seq}
        self.server_seq += 1
        await self.notify(
            "action", channel=channel, action=action, serverSeq=self.server_seq, **fields
        )

    async def reject(self, dispatch: Dispatch, reason: str) -> None:
        await self.act(dispatch.channel, dispatch.action, dispatch, rejectionReason=reason)
