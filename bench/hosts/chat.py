"""The plain aiohttp code that both peers use to talk to the upstream."""

import os
from functools import cache

import aiohttp
from msgspec.json import decode


@cache
def _session():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True)


async def reads(messages):
    """The choices of a streamed answer: a list for each read from the socket."""
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    async with _session().post(url, json={"messages": messages, "stream": True}) as reply:
        rest = b""
        async for data in reply.content.iter_any():
            *lines, rest = (rest + data).split(b"\n")
            yield [decode(x[6:])["choices"][0] for x in lines if x.startswith(b"data: {")]
