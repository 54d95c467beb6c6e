import os
import sqlite3
import subprocess
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from uv import find_uv_bin

import outlast
from outlast.deploy import archive, bundle, manifest
from outlast.deploy.errors import DeployError

GENERATED = {".gitignore", "agent.py", "outlast.toml", "pyproject.toml", "test_agent.py"}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def selected(project):
    return {path.as_posix() for path in archive.select(manifest.load(project.folder))} - GENERATED


def gather(project, target, postgres=False):
    target.mkdir()
    return bundle.gather(manifest.load(project.folder), target, postgres=postgres)


def test_secrets_databases_and_environments_stay_out_without_a_gitignore(project):
    (project.folder / ".gitignore").unlink()
    left_out = [".env", "sub/.env.prod", "a.db-wal", "env/pyvenv.cfg", "env/lib.py", ".git/config"]
    write(project.folder, dict.fromkeys([*left_out, ".outlast/envs/a/state.json"], "x"))
    pem = "-----BEGIN {0}-----\nAAAAAAAAAAAAAAAA\n-----END {0}-----\n"
    key, certificate = pem.format("EC PRIVATE KEY"), pem.format("CERTIFICATE")
    write(project.folder, {"id": key, "account.json": repr(key), "ca.pem": certificate})
    with closing(sqlite3.connect(project.folder / "turns")) as database:
        database.execute("CREATE TABLE t (a)")
    (project.folder / "settings").symlink_to(".env")
    (project.folder / "trusted.pem").symlink_to("ca.pem")
    assert selected(project) == {"ca.pem", "trusted.pem"}


def test_gitignore_files_mean_what_they_mean_to_git(project):
    files = ["a.log", "keep.log", "build/x", "sub/build", "top", "sub/top", "sub/b.log", "c.tmp"]
    write(project.folder, dict.fromkeys(files, ""))
    write(project.folder, {".gitignore": "\ufeff*.log\r\n!keep.log\r\nbuild/\r\n/top \r\n"})
    write(project.folder, {"sub/.gitignore": "!b.log\n", "../.gitignore": "*.tmp\n"})
    subprocess.run(["git", "init", "-q", project.folder.parent], check=True)
    by_git = subprocess.check_output(
        ["git", "ls-files", "--others", "--exclude-per-directory=.gitignore"], cwd=project.folder
    )
    assert selected(project) == set(by_git.decode().split()) - GENERATED
    assert selected(project) == {"keep.log", "sub/.gitignore", "sub/b.log", "sub/build", "sub/top"}


def test_what_cannot_be_packed_is_refused_by_name(project, monkeypatch):
    (project.folder / "outside").symlink_to(project.flags)
    with pytest.raises(DeployError, match="outside is a link"):
        selected(project)
    write(project.folder, {".gitignore": "outside\nagent.py"})
    with pytest.raises(DeployError, match=r"needs .*agent\.py"):
        selected(project)
    monkeypatch.setattr(archive, "MAX_BYTES", 10)
    with pytest.raises(DeployError, match="larger than"):
        selected(project)


def test_a_release_is_named_after_its_contents_and_not_their_dates(project, tmp_path):
    first = gather(project, tmp_path / "1").release_id()
    os.utime(project.folder / "agent.py", (0, 0))
    write(project.folder, {".env": "A=1"})
    assert gather(project, tmp_path / "2").release_id() == first
    (project.folder / "agent.py").chmod(0o755)
    assert gather(project, tmp_path / "3").release_id() != first
    assert (tmp_path / "3/app/agent.py").stat().st_mode & 0o777 == 0o555


def test_the_wheel_holds_the_outlast_that_is_running(project, tmp_path):
    with zipfile.ZipFile(next(gather(project, tmp_path / "b").folder.glob("*.whl"))) as wheel:
        assert wheel.read("outlast/__init__.py") == Path(outlast.__file__).read_bytes()
        assert any(name.endswith(".sql") for name in wheel.namelist())
        assert not any(name.endswith(".pyc") for name in wheel.namelist())


def test_extras_follow_from_the_code_the_requirements_and_the_database(project, tmp_path):
    assert gather(project, tmp_path / "1").extras == []
    write(project.folder, {"models.py": "MODEL = 'local:a/b'"})
    write(project.folder, {"pyproject.toml": '[project]\ndependencies = ["Outlast [mcp]>=0"]'})
    assert gather(project, tmp_path / "2", postgres=True).extras == ["local", "mcp", "postgres"]


@pytest.mark.parametrize(
    "listing",
    [
        'dependencies = ["outlast>=99"]',
        'dependencies = ["outlast @ file:///no/such/checkout"]',
        'dependencies = ["outlast"]\n[tool.uv.sources]\noutlast = { path = "../none" }',
    ],
)
def test_however_a_project_lists_outlast_it_gets_the_carried_wheel(project, tmp_path, listing):
    write(project.folder, {"pyproject.toml": f'[project]\nname = "a"\nversion = "1"\n{listing}'})
    packed = gather(project, tmp_path / "a b")
    options = ["--no-index", "--offline", "--no-deps", "--target", "site"]
    run = subprocess.run(
        [find_uv_bin(), "pip", "install", *options, *packed.install],
        cwd=packed.folder,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    assert (packed.folder / "site/outlast/deploy/check.py").exists()


@pytest.mark.parametrize("text", ["[project", "project = 1", "[project]\ndependencies = 5"])
def test_a_mistake_in_pyproject_is_named(project, text):
    write(project.folder, {"pyproject.toml": text})
    assert "pyproject.toml has a mistake" in project("deploy", status=2).stderr
