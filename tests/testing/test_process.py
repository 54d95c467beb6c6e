import re
import socket

import psutil
import pytest

from outlast.testing import HostProcess, wait_until

AGENT = """
import os, subprocess, sys
from outlast import Agent

child = subprocess.Popen([sys.executable, "-c", "import signal; signal.pause()"])
print(os.environ["GREETING"], child.pid)
agent = Agent("shop", model="ollama:any")
"""


def host_for(tmp_path, source, **options):
    (tmp_path / "my agent.py").write_text(source)
    return HostProcess(tmp_path / "my agent.py", **options)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_host_restarts_on_its_port_and_leaves_no_process_behind(tmp_path):
    with host_for(tmp_path, AGENT, env={"GREETING": "Hello"}) as host:
        pids = [host.pid]
        host.kill()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", host.port))
        host.start()
        pids.append(host.pid)
        host.stop()
        assert not host.running
        host.start()
        pids.append(host.pid)
        socket.create_connection(("127.0.0.1", host.port)).close()
        with pytest.raises(RuntimeError, match="already running"):
            host.start()
    pids += [int(line.split()[1]) for line in host.log.splitlines() if line.startswith("Hello ")]
    assert len(set(pids)) == 6
    wait_until(lambda: all(map(is_gone, pids)), "every process to end")


def test_a_host_that_cannot_start_shows_its_log_and_leaves_no_child(tmp_path):
    host = host_for(tmp_path, AGENT + "raise ValueError('No shop today')", env={"GREETING": "Hi"})
    with pytest.raises(RuntimeError, match=r"(?s)before it was ready.*No shop today"), host:
        pass
    child = int(re.search(r"^Hi (\d+)", host.log, re.MULTILINE)[1])
    wait_until(lambda: is_gone(child), "the child to end")


def test_a_host_that_never_gets_ready_is_killed(tmp_path):
    host = host_for(tmp_path, "import signal; signal.pause()")
    with pytest.raises(TimeoutError, match="not ready"):
        host.start(timeout_s=0.2)
    assert is_gone(host.pid)
    host.close()
