"""Turns a release's folder into a non-root OCI image, through a generated Containerfile."""

import os
import platform
import re
import shlex
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

from uv import find_uv_bin

from outlast.deploy import engines
from outlast.deploy.bundle import Bundle
from outlast.deploy.environment import Environment
from outlast.deploy.files import remove_tree, write_private
from outlast.deploy.manifest import Container
from outlast.deploy.processes import run_task
from outlast.deploy.variables import as_script

USER_ID = 10001
PORT = 8088
PYTHON = "/opt/venv/bin/python"

_INDEX_VARIABLE = re.compile(r"UV_(DEFAULT_INDEX|INDEX\w*|EXTRA_INDEX_URL|HTTP_TIMEOUT)")
_UNLESS_PRESENT = """\
RUN {present} || (apt-get update && apt-get install -y --no-install-recommends {package} \\
    && rm -rf /var/lib/apt/lists/*)
"""
_CONTAINERFILE = """\
# The base needs a shell and Python 3.11 or newer.
ARG BASE={base}
FROM $BASE
USER 0
{packages}\
RUN --mount=type=bind,target=/release --mount=type=secret,id=ca --mount=type=secret,id=index \\
    if [ -s /run/secrets/ca ]; then export SSL_CERT_FILE=/run/secrets/ca; fi \\
    && if [ -s /run/secrets/index ]; then . /run/secrets/index; fi \\
    && export UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never UV_COMPILE_BYTECODE=1 \\
    && umask 022 && cp -R /release /tmp/release && cd /tmp/release \\
    && tools/bin/uv venv --no-project --python '>=3.11' /opt/venv \\
    && tools/bin/uv pip install --python /opt/venv {install} \\
    && cd / && rm -rf /tmp/release && mkdir -p /data /cache && chown {user}:{user} /data /cache
COPY app /app
ENV PATH=/opt/venv/bin:$PATH HOME=/cache PYTHONUNBUFFERED=1 \\
    OUTLAST_HOST=0.0.0.0 OUTLAST_PORT={port} OUTLAST_DATABASE=/data/outlast.db
USER {user}:{user}
WORKDIR /app
EXPOSE {port}
ENTRYPOINT []
CMD ["outlast", "run", "/app"]
"""


def containerfile(bundle: Bundle, base: str) -> str:
    packages = []
    if bundle.uses_workspaces:
        packages.append(_UNLESS_PRESENT.format(package="git", present="command -v git"))
    if "local" in bundle.extras:  # llama.cpp links to it
        present = "ldconfig -p | grep libgomp.so.1"
        packages.append(_UNLESS_PRESENT.format(package="libgomp1", present=present))
    return _CONTAINERFILE.format(
        base=base,
        packages="".join(packages),
        install=shlex.join(bundle.install),
        user=USER_ID,
        port=PORT,
    )


def build(env: Environment, how: Container, folder: Path, image: str) -> None:
    _fetch_uv(env, how, folder / "tools")
    index = {name: value for name, value in os.environ.items() if _INDEX_VARIABLE.fullmatch(name)}
    secrets = {"index": env.scratch / "index"}
    write_private(secrets["index"], as_script(index))
    if authorities := os.environ.get("SSL_CERT_FILE"):
        secrets["ca"] = shutil.copyfile(authorities, env.scratch / "ca")
    engines.build(env, how, folder, image, secrets)
    remove_tree(folder / "tools")


def _fetch_uv(env: Environment, how: Container, target: Path) -> None:
    """Its static build runs on any base, so a base needs neither pip nor venv."""
    on_arm = (how.platform or platform.machine()).endswith(("arm64", "aarch64"))
    system = f"{'aarch64' if on_arm else 'x86_64'}-unknown-linux-musl"
    options = ["--target", target.name, "--python-platform", system, "--python", sys.executable]
    command = [find_uv_bin(), "pip", "install", *options, f"uv=={version('uv')}"]
    run_task(env, "Fetching the image's installer", command, cwd=target.parent)
