"""A throw-away PostgreSQL cluster on loopback, made from the installed binaries."""

import itertools
import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

START_TIMEOUT_S = 90


def find_binaries():
    """The folder that holds `initdb` and `postgres`, or None."""
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    if shutil.which("pg_config"):
        answer = subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True)
        folders.insert(0, Path(answer.stdout.strip()))
    return next((folder for folder in folders if (folder / "initdb").exists()), None)


class Cluster:
    """Runs inside a `with` block. It keeps its port and its data across stops and kills.

    Commits survive a killed server without `fsync`, so that is off unless a benchmark wants it.
    """

    def __init__(self, binaries=None, *, fsync=False):
        self.binaries = binaries or find_binaries()
        self.port = _free_port()
        self._fsync = fsync
        self._server = None
        self._numbers = itertools.count(1)

    def __enter__(self):
        # Not under pytest's own folder, which another user may not enter.
        self.folder = Path(tempfile.mkdtemp(prefix="outlast-postgres-"))
        self._as_owner = {"cwd": self.folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._as_owner |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        try:
            options = ["--username=outlast", "--auth=trust", "--encoding=UTF8", "--locale=C"]
            initdb = [self.binaries / "initdb", "--no-sync", *options, "data"]
            subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **self._as_owner)
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self._signal(signal.SIGQUIT)
        shutil.rmtree(self.folder)

    def url(self, database="postgres"):
        return f"postgresql://outlast@127.0.0.1:{self.port}/{database}"

    def create_database(self, options=""):
        """Returns the URL of a new, empty database."""
        name = f"test_{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def drop_database(self, url):
        self.sql(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def sql(self, statement, url=None):
        psql = [self.binaries / "psql", "-XAtq", "-c", statement, url or self.url()]
        done = subprocess.run(psql, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def start(self):
        """Returns once the server takes connections. Does nothing if it is running."""
        if self._server:
            return
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "fsync": self._fsync,
            "max_connections": 200,
        }
        command = [self.binaries / "postgres", "-D", "data"]
        command += [f"--{name}={value}" for name, value in settings.items()]
        with (self.folder / "log").open("ab") as log:
            self._server = subprocess.Popen(command, stdout=log, stderr=log, **self._as_owner)
        ready = [self.binaries / "pg_isready", "-q", "-d", self.url()]
        deadline = time.monotonic() + START_TIMEOUT_S
        while subprocess.run(ready).returncode != 0:
            assert self._server.poll() is None and time.monotonic() < deadline, self.log()
            time.sleep(0.02)

    def stop(self):
        """A clean shutdown that drops every connection."""
        self._signal(signal.SIGINT)

    def restart(self):
        self.stop()
        self.start()

    def kill(self):
        """`kill -9` for the server and each of its processes. `start` then recovers."""
        server = psutil.Process(self._server.pid)
        server.suspend()  # so that it starts no more
        children = server.children()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                while child.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.01)
        self._signal(signal.SIGKILL)

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def _signal(self, number):
        if self._server:
            self._server.send_signal(number)
            self._server.wait()
            self._server = None


def _free_port():
    # Below the range of outgoing connections, one of which could take it during a restart.
    while True:
        port = random.SystemRandom().randrange(20000, 32000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
