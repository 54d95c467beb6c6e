import pytest

from tests.models.dialects import DIALECTS
from tests.models.provider import Provider


@pytest.fixture
async def provider():
    async with Provider() as running:
        yield running


@pytest.fixture(params=DIALECTS, ids=lambda dialect: dialect.name)
def dialect(request):
    return request.param


@pytest.fixture
def model(provider, dialect):
    return provider.model(dialect.adapter)
