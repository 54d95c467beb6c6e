import pytest

from outlast.store import open_store
from tests.store.memory import MemoryStore, memory_database


@pytest.fixture(params=["sqlite", "postgres", "memory"])
async def store(request, location):
    if request.param == "memory":
        store = MemoryStore(memory_database(lambda: 1_000_000))
    else:
        store = open_store(location)
    await store.open()
    yield store
    await store.close()


@pytest.fixture
def location(request, tmp_path):
    if request.node.callspec.params["store"] == "postgres":
        return request.getfixturevalue("postgres_url")
    return tmp_path / "outlast.db"


@pytest.fixture
async def opened():
    """Opens stores, and closes them after the test."""
    stores = []

    async def open_one(store, on_notice=None):
        store = store if hasattr(store, "commit") else open_store(store)
        await store.open(on_notice)
        stores.append(store)
        return store

    yield open_one
    for store in stores:
        await store.close()
