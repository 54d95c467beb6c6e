"""Gets changes to keys into a database: directly, or through the host that owns a SQLite file.

That host listens on DATABASE.admin/socket, in a folder that only its user can enter. Each side
sends one JSON document.
"""

import asyncio
import contextlib
import logging
import os
import socket
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import msgspec

from outlast.core.messages import Value
from outlast.runtime.tasks import Tasks
from outlast.server.keyring import Keyring
from outlast.store import ApiKey, Store, StoreError, StoreInUse, open_store
from outlast.store.opening import sqlite_path

log = logging.getLogger("outlast.host")

VERSION = 2  # 1 knows no tenants or agents, and would store such a key without them
PATIENCE_S = 10
LOOK_EVERY_S = 1
MAX_ADDRESS_BYTES = 100  # the limit is 104 on macOS and 108 on Linux


class Order(Value, kw_only=True):
    add: ApiKey | None = None
    revoke: tuple[str, int] | None = None  # an id, and the time


class _Answer(Value, kw_only=True):
    keys: tuple[ApiKey, ...] = ()
    error: str | None = None


async def carry_out(database: str | os.PathLike[str], order: Order) -> list[ApiKey]:
    """Returns the keys as they are afterwards. Repeating an order changes nothing."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + PATIENCE_S
    while True:
        with contextlib.suppress(StoreInUse):
            return await _directly(open_store(database), order)
        try:
            async with asyncio.timeout(PATIENCE_S):
                return await _through_host(_folder(database), order)
        except (OSError, msgspec.DecodeError):
            if loop.time() > deadline:
                raise StoreInUse(
                    f"{sqlite_path(database)} is held by a process that does not answer. Run this "
                    "command as that process's user and in its container, or stop it first."
                ) from None
        await asyncio.sleep(0.05)  # the owner may be starting, stopping, or another such command


@contextlib.asynccontextmanager
async def listening(
    database: str | os.PathLike[str], store: Store, keyring: Keyring
) -> AsyncIterator[None]:
    """For an owner of the file. It replaces the socket of one that is dead, or about to leave.

    It takes the socket back if its successor leaves first, as in a deploy that fails.
    """

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            try:
                keys = await _apply(store, _decode(await reader.read()))
                await keyring.refresh()
                reply = _Answer(keys=tuple(keys))
            except StoreError as error:
                reply = _Answer(error=str(error))
            writer.write(msgspec.json.encode(reply))
            await writer.drain()

    folder = _folder(database)

    async def listen() -> None:
        try:
            while True:
                with _bound(folder) as listener:
                    server = await asyncio.start_unix_server(answer, sock=listener)
                    with contextlib.closing(server):
                        await _until_gone(folder / "socket")
        except OSError as error:
            _remove(folder)
            log.warning("`outlast keys` will work only while this host is stopped: %s", error)

    tasks = Tasks()
    tasks.spawn(listen())
    try:
        await asyncio.sleep(0)  # for it to bind
        yield
    finally:
        await tasks.cancel()


@contextlib.contextmanager
def _bound(folder: Path) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as listener:
        _remove(folder)
        folder.mkdir(mode=0o700)
        with socket_address(folder) as address:
            listener.bind(address)
        inode = (folder / "socket").stat().st_ino
        try:
            yield listener
        finally:
            _remove_own(folder, inode)


async def _until_gone(path: Path) -> None:
    """It must be missing twice in a row, since a host that replaces it first removes it."""
    misses = 0
    while misses < 2:
        await asyncio.sleep(LOOK_EVERY_S)
        misses = 0 if path.exists() else misses + 1


async def _apply(store: Store, order: Order) -> list[ApiKey]:
    if order.add:
        await store.add_key(order.add)
    if order.revoke:
        await store.revoke_key(*order.revoke)
    return await store.keys()


async def _directly(store: Store, order: Order) -> list[ApiKey]:
    await store.open()
    try:
        return await _apply(store, order)
    finally:
        await store.close()


async def _through_host(folder: Path, order: Order) -> list[ApiKey]:
    with socket_address(folder) as address:
        reader, writer = await asyncio.open_unix_connection(address)
    with contextlib.closing(writer):
        version = VERSION if order.add and order.add.caller.is_confined else 1
        writer.write(msgspec.json.encode((version, order)))
        writer.write_eof()
        answer = msgspec.json.decode(await reader.read(), type=_Answer)
    if answer.error:
        raise StoreError(answer.error)
    return list(answer.keys)


def _decode(data: bytes) -> Order:
    with contextlib.suppress(msgspec.DecodeError):
        version, order = msgspec.json.decode(data, type=tuple[int, Order])
        if 1 <= version <= VERSION:
            return order
    raise StoreError("The running host is another release of Outlast. Use that one's command.")


def _folder(database: str | os.PathLike[str]) -> Path:
    return Path(f"{sqlite_path(database).resolve()}.admin")


def _remove_own(folder: Path, inode: int) -> None:
    with contextlib.suppress(OSError):
        if (folder / "socket").stat().st_ino == inode:
            _remove(folder)


def _remove(folder: Path) -> None:
    with contextlib.suppress(OSError):
        (folder / "socket").unlink(missing_ok=True)
        folder.rmdir()


@contextlib.contextmanager
def socket_address(folder: Path) -> Iterator[str]:
    """A path to the socket that is short enough to be its address."""
    if len(bytes(folder / "socket")) <= MAX_ADDRESS_BYTES:
        yield str(folder / "socket")
        return
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        Path(short, "admin").symlink_to(folder)
        yield f"{short}/admin/socket"
