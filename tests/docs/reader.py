"""Follows a page's examples as its reader would, and checks that they print what the page shows.

- A block whose first line is a comment with a file's name, such as `# shop.py`, is saved.
- Any other `python` block is run, and a `text` block after it is what it prints.
- In a `console` block, each `$ command` is run, and the lines under it are what it prints.
  `outlast run FILE &` starts a host, whose log is not compared.

In what is printed, `…` stands for any text, and all white space counts as the same.
"""

import contextlib
import io
import os
import re
import runpy
import shlex
import subprocess
from pathlib import Path

from outlast.testing import HostProcess

FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"(?:#|//) (\w+\.\w+)\n")
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.MULTILINE)
ADDRESS = "127.0.0.1:8088"


def opening(text):
    """The language and the code of each block before the first subheading."""
    for found in re.finditer(rf"^## |{FENCED.pattern}", text, FENCED.flags):
        if found[1] is None:
            return
        yield found.groups()


def shows_output(blocks):
    languages = [language for language, _ in blocks]
    sessions = [code for language, code in blocks if language == "console"]
    printed = "".join(COMMAND.sub("", code) for code in sessions)
    return {"python", "text"} <= set(languages) or bool(printed.strip("…\n "))


def matches(shown, printed):
    pieces = (re.escape(" ".join(piece.split())) for piece in shown.split("…"))
    return re.fullmatch(".*".join(pieces), " ".join(printed.split())) is not None


class Reader:
    """Works in the current folder and environment, and leaves its hosts to `exits` to stop."""

    def __init__(self, exits):
        self.stand_ins = {}  # text of the manual, and what takes its place here
        self._exits = exits
        self._env = dict(os.environ)

    def follow(self, blocks):
        printed = None
        for language, code in blocks:
            if FILE_NAME.match(code):
                self.save(code)
            elif language == "python":
                printed = self.run_python(code)
            elif language == "text" and printed is not None:
                self._compare(code, printed)
            else:
                assert language == "console", f"A `{language}` block cannot be followed:\n{code}"
                _, *parts = COMMAND.split(code)
                for command, shown in zip(parts[::2], parts[1::2], strict=True):
                    self._compare(shown, self.run_command(command))

    def save(self, code):
        file = Path(FILE_NAME.match(code)[1])
        file.write_text(self._adapt(code))
        return file

    def serve(self, path, *args):
        host = HostProcess(path, args=args, env=self._env, cwd=self._env["PWD"])
        self.use(self._exits.enter_context(host))

    def use(self, host):
        self.stand_ins[ADDRESS] = f"127.0.0.1:{host.port}"
        self._env["OUTLAST_PORT"] = str(host.port)

    def run_python(self, code):
        """In this process, since importing a framework anew would take seconds each time."""
        Path("example.py").write_text(self._adapt(code))
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            runpy.run_path("example.py", run_name="__main__")
        return printed.getvalue()

    def run_command(self, command):
        if served := re.fullmatch(r"outlast run (.*) &(?: +#.*)?", command):
            self.serve(*shlex.split(served[1]))
            return ""
        # The shell hands its variables and its folder on to the next command's.
        script = f"{self._adapt(command)}\nenv -0 > {shlex.quote(str(Path.cwd() / '.variables'))}"
        done = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", script],
            cwd=self._env["PWD"],
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == 0, f"$ {command}\n{done.stdout}"
        variables = Path(".variables").read_text().split("\0")[:-1]
        self._env = dict(each.split("=", 1) for each in variables)
        return done.stdout

    def _adapt(self, text):
        for written, stand_in in self.stand_ins.items():
            text = text.replace(written, stand_in)
        return text

    def _compare(self, shown, printed):
        assert matches(self._adapt(shown), printed), f"Shown:\n{shown}\nPrinted:\n{printed}"
