"""The saved state: for one endpoint, the latest turn of each agent and how far it was read."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct

from outlast.client.errors import StateError
from outlast.client.reading import Place

VERSION = 1


class SavedTurn(Struct):
    id: str
    agent: str | None
    status: str
    background: bool = False
    conversation: str | None = None
    place: Place = Place()


class _Versioned(Struct):
    version: int


class _File(_Versioned):
    endpoint: str
    turns: list[SavedTurn]  # the latest comes last


class SavedState:
    def __init__(self, folder: Path, endpoint: str) -> None:
        self._endpoint = endpoint
        self._path = folder / f"{hashlib.sha256(endpoint.encode()).hexdigest()[:16]}.json"

    def latest(self, agent: str | None) -> SavedTurn | None:
        """The agent's turn, or with no agent the latest of all."""
        return next((turn for turn in self._load()[::-1] if agent in (None, turn.agent)), None)

    def find(self, turn_id: str) -> SavedTurn | None:
        return next((turn for turn in self._load() if turn.id == turn_id), None)

    def check_writable(self) -> None:
        with self._editing():
            pass

    def accept(self, new: SavedTurn) -> None:
        with self._editing() as turns:
            turns[:] = [turn for turn in turns if turn.agent != new.agent] + [new]

    def advance(self, turn_id: str, status: str, place: Place | None = None) -> None:
        """Note a turn's progress, unless a newer turn replaced it or another reader is further."""
        with self._editing() as turns:
            for turn in turns:
                if turn.id == turn_id and (place is None or _rank(place) >= _rank(turn.place)):
                    turn.status, turn.place = status, place or turn.place

    def _load(self) -> list[SavedTurn]:
        try:
            data = self._path.read_bytes()
        except OSError:  # a plain turn needs no state, and one that does finds out on writing
            return []
        try:
            if msgspec.json.decode(data, type=_Versioned).version > VERSION:
                raise StateError(f"{self._path} is from a newer Outlast. Upgrade, or delete it.")
            return msgspec.json.decode(data, type=_File).turns
        except (ValueError, RecursionError) as error:
            raise StateError(
                f"The saved state in {self._path} is damaged ({error}). Delete that file: "
                "the turns themselves are on the server."
            ) from None

    @contextmanager
    def _editing(self) -> Iterator[list[SavedTurn]]:
        draft = self._path.with_suffix(".tmp")
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._path.with_suffix(".lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                turns = self._load()
                yield turns
                with draft.open("wb") as file:
                    file.write(msgspec.json.encode(_File(VERSION, self._endpoint, turns)))
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(self._path)
        except OSError as error:
            raise StateError(f"Could not save state in {draft.parent}: {error.strerror}.") from None


def _rank(place: Place) -> int:
    return -1 if place.cursor is None else place.cursor
