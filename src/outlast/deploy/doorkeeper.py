"""The door: it holds a deployment's port while hosts come and go, so that connections wait.

Whoever connects to its Unix socket is greeted with three descriptors: the listening socket, and the
two ends of a queue in which a host that leaves passes its connections to the next. After that, each
line `[name, stage]` records a stage for as long as its sender stays connected, unless the stage is
null, and is answered with all such pairs. The door ends when no supervisor, host or command is
connected any more.

It outlives releases, and even the Outlast that started it, so it needs only the standard library.
Usage: python doorkeeper.py GREETING LISTENER CONTROL, where the last two are open descriptors.
"""

import json
import os
import socket
import sys
import threading
from contextlib import suppress

FIRST_CALLER_S = 30


def keep(greeting: bytes, listener: int, control: socket.socket) -> None:
    queue = socket.socketpair()
    callers: dict[socket.socket, tuple[str, str] | None] = {}

    def talk(line: socket.socket) -> None:
        with line, suppress(OSError, ValueError), line.makefile("rb") as said:
            socket.send_fds(line, [greeting], [listener, *(end.fileno() for end in queue)])
            for name, stage in map(json.loads, said):
                if stage:
                    callers[line] = name, stage
                stages = [pair for pair in list(callers.values()) if pair]
                line.sendall(json.dumps(stages).encode() + b"\n")
        del callers[line]
        if not callers:
            os._exit(0)

    control.settimeout(FIRST_CALLER_S)
    while True:
        line, _ = control.accept()
        control.settimeout(None)
        callers[line] = None
        threading.Thread(target=talk, args=[line]).start()


if __name__ == "__main__" and not os.fork():
    keep(sys.argv[1].encode(), int(sys.argv[2]), socket.socket(fileno=int(sys.argv[3])))
