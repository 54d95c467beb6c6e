"""The hosts that Outlast is compared with. They run in an environment of their own."""

import subprocess
import sys

from uv import find_uv_bin

from bench.servers import HOSTS, ROOT, Server, pointing_at

ENVIRONMENT = ROOT / ".tools" / "peers"
PYTHON = ENVIRONMENT / "bin" / "python"


def install():
    uv = [find_uv_bin(), "--quiet", "--no-config"]
    subprocess.run([*uv, "venv", "--allow-existing", "-p", sys.executable, ENVIRONMENT], check=True)
    wanted = ["--compile-bytecode", "-r", HOSTS / "requirements.txt"]
    subprocess.run([*uv, "pip", "install", "-p", PYTHON, *wanted], check=True)


def relay(upstream):
    return Server(PYTHON, HOSTS / "relay.py", env=pointing_at(upstream))


def azure(upstream, *, stores, merges=False):
    env = pointing_at(upstream) | {"OTEL_SDK_DISABLED": "true"}
    options = ["files"] * stores + ["merging"] * merges
    server = Server(PYTHON, HOSTS / "azure_host.py", *options, env=env)
    # It stores a stream's events only for a background response.
    server.request_fields = {"store": stores, "background": stores}
    return server
