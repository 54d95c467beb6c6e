import pytest

from tests.cli.command import Outlast


@pytest.fixture
def agent_file(tmp_path):
    """An agent whose model is a ScriptedProvider."""
    file = tmp_path / "agent.py"
    file.write_text('import outlast\nagent = outlast.Agent("shop", model="openai-chat:m")\n')
    return file


@pytest.fixture
def outlast(tmp_path):
    command = Outlast(tmp_path, "")
    command.env |= {"OPENAI_API_KEY": "", "OPENAI_BASE_URL": "http://127.0.0.1:9/v1"}
    return command
