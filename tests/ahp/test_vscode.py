"""Real VS Code, as code-server carries it. Run with `pytest -m live tests/ahp`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CODE_SERVER = "4.139.1"  # holds VS Code 1.139.1
NEEDED = ("micromamba", "chromium", "unshare", "ip")


@pytest.fixture
def install(request):
    """Downloads Node and code-server once, into pytest's cache or OUTLAST_TEST_VSCODE."""
    if missing := [program for program in NEEDED if not shutil.which(program)]:
        pytest.skip(f"needs Linux and these on PATH: {', '.join(missing)}")
    chosen = os.environ.get("OUTLAST_TEST_VSCODE")
    folder = Path(chosen or request.config.cache.mkdir(f"code-server-{CODE_SERVER}"))
    folder.mkdir(parents=True, exist_ok=True)
    env = {**os.environ, "PATH": f"{folder / 'node/bin'}{os.pathsep}{os.environ['PATH']}"}
    dependencies = "npm install --omit=dev --ignore-scripts --no-audit --no-fund"
    steps = [
        (".", "micromamba create -y -q -r mamba -p ./node -c conda-forge nodejs=24"),
        (".", f"npm pack --silent code-server@{CODE_SERVER}"),
        (".", f"tar xzf code-server-{CODE_SERVER}.tgz"),
        ("package", dependencies),
        ("package/lib/vscode", dependencies),
    ]
    if not (folder / "installed").exists():
        for place, command in steps:
            subprocess.run(command.split(), cwd=folder / place, env=env, check=True)
        (folder / "installed").touch()
    return folder


@pytest.mark.live
@pytest.mark.timeout(900)
def test_vs_code_finishes_a_failed_turn_from_try_again_and_outlasts_a_crash(install, tmp_path):
    """Its screenshots are left in the test's temporary folder."""
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"']
    drive = [sys.executable, "-m", "tests.ahp.vscode", install, tmp_path]
    subprocess.run([*isolated, "sh", *drive], cwd=Path(__file__).parents[2], check=True)
