import pytest
from starlette.routing import WebSocketRoute

from outlast.server import routes


@pytest.fixture
def file(tmp_path):
    """A SQLite database, for what does not depend on the store."""
    return str(tmp_path / "outlast.db")


@pytest.fixture
def echo(monkeypatch):
    """A WebSocket route that answers each message with its caller's owner."""

    async def endpoint(socket):
        await socket.accept()
        async for _ in socket.iter_text():
            await socket.send_text(socket.state.caller.owner)

    def guarded(*arguments, **options):
        router = plain(*arguments, **options)
        router.routes.insert(0, WebSocketRoute("/echo", endpoint))
        return router

    plain = routes.guarded
    monkeypatch.setattr(routes, "guarded", guarded)
