"""The hosts that Outlast is compared with. They run in an environment of their own."""

import contextlib
import socket
import subprocess
import sys
import tempfile
import time

from uv import find_uv_bin

from bench.servers import HOSTS, ROOT, START_TIMEOUT_S, Server, pointing_at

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


def dbos(upstream, *options):
    return Server(PYTHON, HOSTS / "agent_dbos.py", *options, env=pointing_at(upstream))


def langgraph(upstream, *options):
    env = pointing_at(upstream) | {"LANGSMITH_TRACING": "false"}
    return Server(PYTHON, HOSTS / "agent_langgraph.py", *options, env=env)


def temporal(upstream, address, *options):
    env = pointing_at(upstream) | {"TEMPORAL_ADDRESS": address}
    return Server(PYTHON, HOSTS / "agent_temporal.py", *options, env=env)


@contextlib.contextmanager
def temporal_service(program):
    """Runs Temporal's dev server, and gives its address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"127.0.0.1:{port}"
    serve = f"server start-dev --headless --ip 127.0.0.1 --port {port} --db-filename temporal.db"
    no_calls_home = "--dynamic-config-value frontend.enableServerVersionCheck=false"
    ask = [program, *f"operator namespace describe -n default --address {address}".split()]
    with tempfile.TemporaryDirectory(prefix="outlast-bench-") as folder:
        where = {"cwd": folder, "env": {"HOME": folder}, "stdout": subprocess.DEVNULL}
        service = subprocess.Popen([program, *serve.split(), *no_calls_home.split()], **where)
        try:
            deadline = time.monotonic() + START_TIMEOUT_S
            while subprocess.run(ask, stderr=subprocess.DEVNULL, **where).returncode:
                if service.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError("Temporal's dev server did not start.")
                time.sleep(0.2)
            yield address
        finally:
            service.kill()
            service.wait()
