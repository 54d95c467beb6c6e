"""The real `outlast` command as a process, with a private home and no settings from outside."""

import os
import signal
import subprocess
import sys

from outlast.testing import Terminal

# A shell starts background jobs with Ctrl-C ignored, and the command would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


class Outlast:
    def __init__(self, folder, endpoint):
        self.folder = folder
        self.home = folder / "home"
        self.env = {
            "OUTLAST_HOME": str(self.home),
            "OUTLAST_ENDPOINT": endpoint,
            "OUTLAST_API_KEY": "",
        }
        self.prefix = []

    def __call__(self, *words, stdin=None):
        with self.start(*words, stdin=subprocess.PIPE if stdin else subprocess.DEVNULL) as process:
            return finish(process, stdin)

    def start(self, *words, stdin=subprocess.DEVNULL):
        pipe = subprocess.PIPE
        return subprocess.Popen(
            self._command(words),
            cwd=self.folder,
            env=os.environ | self.env,
            stdin=stdin,
            stdout=pipe,
            stderr=pipe,
        )

    def terminal(self, *words):
        return Terminal(self._command(words), cwd=self.folder, env=self.env, patience_s=60)

    def _command(self, words):
        return [*self.prefix, sys.executable, "-m", "outlast", *words]


def finish(process, stdin=None):
    try:
        stdout, stderr = process.communicate(stdin, timeout=120)
    finally:
        process.kill()
    assert b"Traceback" not in stderr, stderr.decode()
    return subprocess.CompletedProcess(
        process.args, process.returncode, stdout.decode(), stderr.decode()
    )
