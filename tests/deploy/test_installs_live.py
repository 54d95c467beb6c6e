"""The lifecycle from an Outlast that was installed from a wheel or a git URL."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from outlast.testing import ScriptedProvider
from tests.deploy.project import Project

pytestmark = [pytest.mark.live, pytest.mark.timeout(900)]

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_release_needs_nothing_of_where_outlast_came_from(tmp_path, source):
    def run(*command, cwd=tmp_path):
        subprocess.run(command, cwd=cwd, check=True)

    uv, copy = find_uv_bin(), tmp_path / "copy"
    shutil.copytree(CHECKOUT / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, copy)
    if source == "wheel":
        run(uv, "build", "--wheel", cwd=copy)
        [requirement] = copy.glob("dist/*.whl")
    else:
        run("git", "init", "-q", cwd=copy)
        run("git", "add", ".", cwd=copy)
        run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-qm", "Copy", cwd=copy)
        requirement = f"git+{copy.as_uri()}"
    run(uv, "venv", "--python", sys.executable, "tool")
    run(uv, "pip", "install", "--python", "tool", requirement)
    shutil.rmtree(copy)

    with ScriptedProvider(["4"]) as provider, Project(tmp_path) as project:
        shutil.rmtree(project.folder)
        project.folder.mkdir()
        project.command = [tmp_path / "tool" / "bin" / "outlast"]
        project.variables |= provider.env | {"PYTHONPATH": ""}
        project("init", "--model=openai-chat:any")
        project("deploy")
        assert project("invoke", "What is 2+2?").stdout == "4\n"
        project("down", "--force", "--purge")
        assert project.processes() == []
