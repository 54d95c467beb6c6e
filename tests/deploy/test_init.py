import re
import shutil
import subprocess
import sys
import tomllib

import pytest

from outlast.cli.prompts import PROMPTS
from outlast.deploy import manifest, scaffold
from outlast.testing import HostProcess, Keys, ScriptedProvider
from tests.deploy.wizard_rules import wizard_rules


@pytest.fixture
def empty(project):
    shutil.rmtree(project.folder)
    project.folder.mkdir()
    return project


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_each_prompt_has_exactly_one_rule_and_each_rule_a_prompt():
    matches = {
        key: [rule for rule in wizard_rules() if re.search(rule, prompt.text)]
        for key, prompt in PROMPTS.items()
    }
    assert {key: rules for key, rules in matches.items() if len(rules) != 1} == {}
    assert {rules[0] for rules in matches.values()} == set(wizard_rules())


def test_the_wizard_writes_what_was_answered(empty):
    rules = wizard_rules(name="desk", template="tools", model="openai-chat:big", mode="container")
    with empty.terminal("init", "a b") as terminal:
        assert terminal.drive(rules) == 0
    assert terminal.unmatched == []
    loaded = manifest.load(empty.folder / "a b")
    assert (loaded.name, loaded.deploy.mode) == ("desk", "container")
    assert 'model="openai-chat:big"' in loaded.entry.read_text()
    assert "def refund" in loaded.entry.read_text()


def test_what_is_typed_replaces_a_default_and_the_project_reaches_its_server(empty):
    with ScriptedProvider(["Four."]) as provider:
        url = provider.env["OPENAI_BASE_URL"]
        typed = {"Name of the agent": "desk", "URL of the server": url, "Model name": "qwen3"}
        rules = wizard_rules(model="openai-chat:") | {q: Keys(f"{a}\r") for q, a in typed.items()}
        with empty.terminal("init") as terminal:
            assert terminal.drive(rules) == 0
        assert manifest.load(empty.folder).name == "desk"
        with HostProcess(empty.folder / "agent.py") as host:
            assert empty("invoke", "--endpoint", host.url, "2+2?").stdout.strip() == "Four."
    assert provider.requests[0]["model"] == "qwen3"


def test_a_servers_url_is_added_to_a_dotenv_that_exists(empty):
    (empty.folder / ".env").write_text("MINE=1")
    empty("init", "--model=openai-chat:a", "--base-url=http://localhost:1/v1/chat/completions")
    assert (empty.folder / ".env").read_text() == "MINE=1\nOPENAI_BASE_URL=http://localhost:1/v1\n"


@pytest.mark.parametrize(
    ("model", "is_sound"),
    [
        ("ollama:hf.co/team/model:Q4_K_M", True),
        ("openai:ft:gpt-4o-mini:shop::a1", True),
        ("openai-chat:@cf/meta/llama-3", True),
        ("local:team/model:Q8_0", True),
        ("local:my models/a.gguf", True),
        ("openai:gpt 5", False),
        ("openai:openai:gpt-5", False),
        ('anthropic:"claude"', False),
        ("ollama:llama3:", False),
        ("local:team/modelother/model", False),
    ],
)
def test_a_models_name_has_its_providers_form(model, is_sound):
    assert (scaffold.model_problem(model) is None) == is_sound


def test_ctrl_c_in_the_wizard_writes_nothing(empty):
    with empty.terminal("init") as terminal:
        terminal.wait_for("Name of the agent")
        terminal.send("\x03")
        assert terminal.drive({}) == 130
    assert contents(empty.folder) == {}


def test_without_a_terminal_it_takes_defaults_and_a_repeat_changes_nothing(empty):
    empty("init")
    before = contents(empty.folder)
    assert set(before) == {
        "outlast.toml", "agent.py", "test_agent.py", "pyproject.toml", ".gitignore"
    }  # fmt: skip
    assert manifest.load(empty.folder).name == "my-100-shop-x"
    empty("init", "--name", "other")
    assert contents(empty.folder) == before


def test_files_that_exist_are_kept(empty):
    (empty.folder / "agent.py").write_text("mine")
    with empty.terminal("init", "--no-prompt") as terminal:
        assert terminal.drive({}) == 0
    assert "Kept agent.py" in terminal.screen
    assert (empty.folder / "agent.py").read_text() == "mine"
    assert not (empty.folder / "test_agent.py").exists()


@pytest.mark.parametrize(
    "option", ["--name=A b", "--model=gpt-4o", "--deploy-mode=zip", "--base-url=host:80"]
)
def test_a_bad_option_is_named_and_nothing_is_written(empty, option):
    assert option.partition("=")[0] in empty("init", option, status=2).stderr
    assert contents(empty.folder) == {}


@pytest.mark.parametrize("template", scaffold.TEMPLATES)
def test_a_new_project_passes_its_test_and_asks_no_index_for_outlast(tmp_path, template):
    scaffold.write(tmp_path, scaffold.Choices("outlast", template, 'local:a "b"/c', "code"))
    pytest_command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload"]
    run = subprocess.run(
        [*pytest_command, "-p", "outlast.testing.fixtures"], cwd=tmp_path, capture_output=True
    )
    assert b"1 passed" in run.stdout, run.stdout.decode()
    written = tomllib.loads((tmp_path / "pyproject.toml").read_text())
    assert written["project"]["dependencies"] == []
    assert written["project"]["name"] != "outlast"
