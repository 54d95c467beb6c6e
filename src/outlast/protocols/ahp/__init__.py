"""The Agent Host Protocol, which VS Code speaks: JSON-RPC over a WebSocket.

A session, with its one chat, is a conversation. Each connection projects the stored logs for
itself, so clients stay in step, on any replica, with nothing shared but the database.
"""

from outlast.protocols.ahp.connection import route

__all__ = ["route"]
