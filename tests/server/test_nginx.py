"""The manual's nginx configuration, in front of a real host."""

import asyncio
import contextlib
import re
import shutil
import socket
import subprocess
from pathlib import Path

import openai
import pytest

from outlast.testing import Gate, wait_until
from tests.server.served import Served, agent_with, serve

NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
MANUAL = Path(__file__).parents[2] / "docs" / "operations.md"

pytestmark = pytest.mark.skipif(not NGINX, reason="needs nginx (Debian package: nginx-light)")


@contextlib.contextmanager
def nginx(config, upstream, folder):
    with socket.socket() as holder:  # keeps the port for nginx, which may listen beside it
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        config = config.replace("http://127.0.0.1:8088", upstream)
        config = re.sub(r"listen [^;]+;", f"listen 127.0.0.1:{port};", config)
        config = re.sub(r".*ssl_certificate.*", "", config).replace("/var/log/nginx/", "")
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        scratch = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
        (folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; events {}"
            f"http {{ access_log off; {scratch} {config} }}"
        )
        command = [NGINX, "-p", folder, "-c", "nginx.conf", "-e", "error.log"]
        with subprocess.Popen(command) as process:
            try:
                wait_until(lambda: process.poll() is not None or (folder / "nginx.pid").exists())
                assert process.poll() is None, (folder / "error.log").read_text()
                yield f"http://127.0.0.1:{port}"
            finally:
                process.terminate()


async def test_text_streams_through_nginx_as_it_is_written(tmp_path, echo):
    [config] = re.findall(r"```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    gate = Gate()
    async with serve(tmp_path / "outlast.db", agent_with([["Live ", gate, "text."]])) as direct:
        with nginx(config, direct.url, tmp_path) as url:
            http = Served(direct.host, url, direct.session)
            assert (await http.create()).refusal == (403, "keys_required")
            key = await http.key("acme")
            async with (
                openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key) as client,
                client.responses.stream(model="shop", input="x" * 2_000_000) as stream,
                asyncio.timeout(60),
            ):
                async for event in stream:
                    if event.type == "response.output_text.delta":
                        gate.open()
                assert (await stream.get_final_response()).output_text == "Live text."
            assert (
                await http("GET", f"/v1/me?tkn={key}", key, headers={"origin": url})
            ).status == 200
            async with http.session.ws_connect(f"{url}/echo?tkn={key}", origin=url) as socket:
                await socket.send_str("Who am I?")
                assert await socket.receive_str() == "acme"
    log = (tmp_path / "outlast.log").read_text()
    assert "/v1/me" in log
    assert key not in log


async def test_a_bare_proxy_does_not_expose_a_host_without_keys(tmp_path):
    config = "server { listen 80; location / { proxy_pass http://127.0.0.1:8088; } }"
    async with serve(tmp_path / "outlast.db") as direct:
        with nginx(config, direct.url, tmp_path) as url:
            http = Served(direct.host, url, direct.session)
            assert (await http.create()).refusal == (403, "keys_required")
