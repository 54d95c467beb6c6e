import pytest

from tests.deploy.project import InProcess


@pytest.fixture
def project(tmp_path):
    return InProcess(tmp_path)
