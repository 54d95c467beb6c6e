import contextlib

import pytest

from outlast.protocols import delivery
from tests.responses.served import serving


@pytest.fixture
async def serve(tmp_path, monkeypatch):
    """`await serve(script)` serves the shop agent on that script until the test ends."""
    monkeypatch.setattr(delivery, "CANCEL_PATIENCE_S", 60)  # however slow the machine
    async with contextlib.AsyncExitStack() as exits:

        async def start(script, **options):
            return await exits.enter_async_context(serving(tmp_path, script, **options))

        yield start
