"""Talks to a deployment's door, the process that holds its port while hosts come and go.

`outlast.deploy.doorkeeper` is the other side, and describes what is said.
"""

import json
import os
import socket
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Literal, Self

from outlast.host.admin import socket_address

FOLDER_VARIABLE = "OUTLAST_DOOR"
NAME_VARIABLE = "OUTLAST_DOOR_NAME"
GREETING = b"outlast-door-1"
PATIENCE_S = 10
LINGER_S = 3600  # how long a host that has left may go on feeding its open replies

# "stopping" is a command's, which ends all hosts.
Stage = Literal["serving", "draining", "lingering", "stopping"]


class Door:
    def __init__(self, line: socket.socket, descriptors: list[int]) -> None:
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        self._line, self._answers = line, line.makefile("rb")
        self._name = os.environ.get(NAME_VARIABLE, "")
        self.listener, self.inbox, self._outbox = (socket.socket(fileno=d) for d in descriptors)
        self.inbox.setblocking(False)
        self._outbox.setblocking(False)

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        with ExitStack() as exits, suppress(OSError), socket_address(folder) as address:
            line = exits.enter_context(socket.socket(socket.AF_UNIX))
            line.settimeout(PATIENCE_S)
            line.connect(address)
            greeting, descriptors, *_ = socket.recv_fds(line, 100, 3)
            if greeting == GREETING:
                exits.pop_all()
                return cls(line, descriptors)
        return None

    def fileno(self) -> int:
        return self._line.fileno()

    def hosts(self, own_stage: Stage | None = None) -> dict[str, Stage] | None:
        """Each host's stage, by its name. None if the door has gone."""
        try:
            self._line.sendall(json.dumps([self._name, own_stage]).encode() + b"\n")
            return dict(json.loads(self._answers.readline()))
        except (OSError, ValueError):
            return None

    def send(self, *descriptors: int) -> bool:
        """Connections for the host that serves. With none, it is only told to look for work."""
        try:
            socket.send_fds(self._outbox, [b"."], descriptors)
        except OSError:  # the queue is full
            return False
        return True

    def receive(self) -> list[socket.socket]:
        try:
            descriptors = socket.recv_fds(self.inbox, 1, 1)[1]
        except BlockingIOError:  # another host was quicker
            return []
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        return [socket.socket(fileno=descriptor) for descriptor in descriptors]

    def give_up_port(self) -> None:
        """For a caller that is no host, and must not keep the port busy if the door ends."""
        for each in (self.listener, self.inbox, self._outbox):
            each.close()

    def close(self) -> None:
        self.give_up_port()
        self._answers.close()
        self._line.close()
