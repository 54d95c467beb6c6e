import subprocess
import sys
from importlib.metadata import version

import pytest
import typer

from outlast.cli import COMMANDS
from outlast.cli.endpoint import Endpoint, resolve
from tests.cli.command import Outlast

LOCAL, OURS, OTHER = "http://127.0.0.1:8088/v1", "http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1"


def test_help_lists_every_command_and_imports_none():
    command = [sys.executable, "-X", "importtime", "-m", "outlast", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(f"\n  {name} " in result.stdout for name in COMMANDS)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert {name for name in loaded if name.startswith("outlast")} == {"outlast", "outlast.cli"}
    assert not loaded & {"rich", "pydantic", "aiohttp"}


def test_the_version_is_printed_and_a_mistyped_command_is_misuse(tmp_path):
    outlast = Outlast(tmp_path, OURS)
    assert outlast("--version").stdout == f"outlast {version('outlast')}\n"
    result = outlast("invok")
    assert result.returncode == 2
    assert "Did you mean 'invoke'" in result.stderr


@pytest.mark.parametrize(
    ("variables", "flags", "expected"),
    [
        ({}, (None, None, False), Endpoint(LOCAL)),
        ({"PORT": "1"}, (None, None, True), Endpoint(OURS)),
        ({"API_KEY": "k"}, (OTHER, None, False), Endpoint(OTHER, "k")),
        ({"API_KEY": "k", "ENDPOINT": OURS}, (None, None, False), Endpoint(OURS, "k")),
        ({"API_KEY": "k", "ENDPOINT": OURS}, (OURS + "/", None, False), Endpoint(OURS, "k")),
        ({"API_KEY": "k", "ENDPOINT": OURS}, (OTHER, None, False), Endpoint(OTHER)),
        ({"API_KEY": "k", "ENDPOINT": OURS}, (None, None, True), Endpoint(LOCAL)),
        ({"API_KEY": "k", "ENDPOINT": OURS}, (OTHER, "mine", False), Endpoint(OTHER, "mine")),
    ],
)
def test_a_key_goes_only_to_its_own_endpoint(monkeypatch, tmp_path, variables, flags, expected):
    monkeypatch.chdir(tmp_path)
    for name in ("API_KEY", "ENDPOINT", "PORT"):
        monkeypatch.setenv(f"OUTLAST_{name}", variables.get(name, ""))
    assert resolve(*flags) == expected


@pytest.mark.parametrize("flags", [(OTHER, None, True), ("", None, False)])
def test_an_unclear_choice_of_server_is_refused(flags):
    with pytest.raises(typer.Exit):
        resolve(*flags)
