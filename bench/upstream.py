"""A Chat Completions server that plays each turn's Script. GET gives the count of model calls.

It writes HTTP by hand, to leave the cores to the host that is being measured.
"""

import asyncio
import contextlib
import re
import sys
import time
from collections import Counter
from functools import cache

import msgspec
import uvloop

from bench.script import Script, word

STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
END = b"0\r\n\r\n"
calls = Counter()  # by tag


def event(data):
    return b"%x\r\ndata: %s\n\n\r\n" % (len(data) + 8, data)


def choice(delta, finish_reason=None):
    chunk = {"id": "chatcmpl-0", "object": "chat.completion.chunk", "created": 0, "model": "bench"}
    chunk["choices"] = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
    return event(msgspec.json.encode(chunk))


def finish(reason):
    return choice({}, reason) + event(b"[DONE]") + END


def reply(status, body):
    return b"HTTP/1.1 %s\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body)


@cache
def burst(deltas):
    return b"".join(choice({"content": f"{word(n)} "}) for n in range(deltas))


async def speak(writer, script, deltas):
    if not script.gap_ms:
        return writer.write(burst(deltas))
    began = time.monotonic()
    for n in range(deltas):
        await asyncio.sleep(began + n * script.gap_ms / 1000 - time.monotonic())
        if writer.is_closing():
            raise ConnectionResetError
        stamp = f"@{time.monotonic_ns()}" if script.stamped else ""
        writer.write(choice({"content": f"{word(n)}{stamp} "}))
    return None


def call_tool(script, *, cut):
    arguments = f'{{"tag": "{script.tag}"}}'
    function = {"name": script.tool, "arguments": arguments[:12] if cut else arguments}
    call = {"index": 0, "id": "call_0", "type": "function", "function": function}
    return choice({"tool_calls": [call]}) + finish("tool_calls")


async def answer(reader, writer, messages):
    asked = max(n for n, message in enumerate(messages) if message["role"] == "user")
    script = msgspec.json.decode(messages[asked]["content"], type=Script)
    calls[script.tag] += 1
    fault = script.fault if calls[script.tag] <= script.fault_calls else None
    if fault == "error":
        return writer.write(reply(b"401 Unauthorized", b'{"error": {"message": "Scripted."}}'))
    writer.write(STREAM)
    tool_was_called = any(script.tag in str(m.get("tool_calls")) for m in messages[asked:])
    if script.tool and not tool_was_called:
        return writer.write(call_tool(script, cut=fault == "cut_arguments"))
    await speak(writer, script, script.deltas // 2 if fault else script.deltas)
    if fault == "stall":
        await reader.read()
    if fault in ("stall", "drop"):
        raise ConnectionResetError
    return writer.write(END if fault else finish("stop"))


async def serve(reader, writer):
    with contextlib.suppress(ConnectionError, EOFError), contextlib.closing(writer):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            if length := re.search(rb"(?i)content-length: (\d+)", head):
                body = msgspec.json.decode(await reader.readexactly(int(length[1])))
                await answer(reader, writer, body["messages"])
            else:
                writer.write(reply(b"200 OK", b"%d" % calls.total()))


async def main(port):
    server = await asyncio.start_server(serve, "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
