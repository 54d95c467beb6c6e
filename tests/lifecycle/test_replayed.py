"""Tier 1: the golden path, on what the real local model once said."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.lifecycle.deadlines import MODE_S
from tests.lifecycle.golden_path import summary
from tests.lifecycle.recording import replay
from tests.lifecycle.runs import CHECKOUT

pytestmark = pytest.mark.timeout(MODE_S)


@pytest.mark.parametrize("mode", ["code", pytest.param("container", marks=pytest.mark.live)])
def test_the_golden_path_on_a_cassette(mode, tmp_path):
    print(summary(mode, replay(mode, tmp_path)))


@pytest.mark.live
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_works_for_an_outlast_that_is_installed_outside_the_checkout(source, tmp_path):
    def uv(*words):
        subprocess.run([find_uv_bin(), "--quiet", *words], cwd=tmp_path, check=True)

    if source == "wheel":
        uv("build", "--wheel", "--out-dir", tmp_path, CHECKOUT)
        [package] = tmp_path.glob("*.whl")
    else:
        package = f"git+{CHECKOUT.as_uri()}"  # its last commit
    uv("venv", "--no-project", "--python", sys.executable, "venv")
    uv("pip", "install", "--python", "venv", package)
    installed = tmp_path / "venv" / "bin" / "outlast"
    print(summary(source, replay("code", tmp_path, [installed])))
