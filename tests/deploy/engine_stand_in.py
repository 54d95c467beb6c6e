"""Stands in for docker or podman. It records each command, and runs no container.

A "container" is a process that answers 200 on its port, or exits if the release says BROKEN.
"""

import errno
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

SERVER = """
import http.server, sys
class Ready(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Ready).serve_forever()
"""


def install(folder, name):
    """Put it in `folder` under an engine's name. Its state goes there too."""
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!{sys.executable} -IS\n{Path(__file__).read_text()}")
    (folder / name).chmod(0o755)


def load(folder):
    file = folder / "engine.json"
    empty = {"calls": [], "images": {}, "containers": {}}
    return json.loads(file.read_text()) if file.exists() else empty


def kill(pid, port):
    """Like an engine, it returns only when the port is free again."""
    os.kill(pid, signal.SIGKILL)
    while True:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == errno.ECONNREFUSED:
                return
        time.sleep(0.01)


def port_of(words):
    if "--network=host" not in words:
        return next(word for word in words if word.startswith("--publish")).split(":")[1]
    mount = next(word for word in words if ":/run/outlast" in word)
    folder = Path(mount.removeprefix("--volume=").partition(":")[0])
    return (folder / "variables").read_text().partition("OUTLAST_PORT=")[2].split()[0]


def act(folder, images, containers, words):
    def after(option):
        return words[words.index(option) + 1]

    if (folder / f"refuse-{words[0]}").exists():
        return "the daemon is away"
    match words:
        case ["build", *_]:
            images[after("--tag")] = "BROKEN" not in Path("app/agent.py").read_text()
        case ["inspect", "--type", "image", name] if name not in images:
            return "No such image"
        case ["inspect", "--type", "container", _, template, name]:
            status = "running" if containers.get(name) else "exited"
            print(template.replace("{{.State.Status}}", status).replace("{{.RestartCount}}", "0"))
        case ["rmi", name]:
            del images[name]
        case ["info", "--format", "{{json .}}"] if (folder / "info.json").exists():
            print((folder / "info.json").read_text())
        case ["ps", *_]:
            print("someone-elses", *containers, sep="\n")
        case ["run", "--detach", *_]:
            containers[after("--name")] = None
            if next(images[word] for word in words if word in images):
                port = port_of(words)
                server = subprocess.Popen([sys.executable, "-c", SERVER, port], cwd="/")
                containers[after("--name")] = [server.pid, int(port)]
        case ["stop", *_, name] if containers[name]:
            kill(*containers[name])
            containers[name] = None
        case ["rm", *_, name]:
            del containers[name]
        case ["logs", *_]:
            print("the container's last words")
    return None


if __name__ == "__main__":
    here = Path(sys.argv[0]).parent
    state = load(here)
    state["calls"].append([Path(sys.argv[0]).name, *sys.argv[1:]])
    problem = act(here, state["images"], state["containers"], sys.argv[1:])
    (here / "engine.json").write_text(json.dumps(state))
    sys.exit(problem)
