"""A project folder, and the real `outlast` command run in it with no settings from outside."""

import json
import os
import subprocess
import sys
from contextlib import chdir

import psutil
from typer.testing import CliRunner

from outlast.cli import build_app
from outlast.deploy import scaffold
from outlast.deploy.environment import Environment
from outlast.deploy.variables import PROVIDERS
from outlast.testing import Terminal

# The agent's instructions tell releases apart, and files in FLAGS make one misbehave.
AGENT = """
import os, pathlib, sys, time
from outlast import Agent

flags, serving = pathlib.Path(os.environ.get("FLAGS", "/none")), "run" in sys.argv
while (flags / ("hold-start" if serving else "hold-check")).exists():
    (flags / "held").touch()
    time.sleep(0.05)
{extra}
agent = Agent("shop", model="openai-chat:any", instructions={label!r})
"""


class Project:
    def __init__(self, parent, *, mode="code", name="my 100% shop; $x"):
        self.folder = parent / name
        self.flags = parent / "flags"
        self.flags.mkdir(exist_ok=True)
        self.command = [sys.executable, "-m", "outlast"]
        outside = [name for name in os.environ if name.startswith("OUTLAST_")]
        self.variables = dict.fromkeys([*outside, *PROVIDERS], "")
        self.variables["OUTLAST_HOME"] = str(parent / "state")
        scaffold.write(self.folder, scaffold.Choices("shop", "chat", "openai-chat:any", mode))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for held in self.flags.iterdir():
            held.unlink()
        for folder in self.folder.glob(".outlast/envs/*/"):
            self("down", "--env", folder.name, "--force", "--purge")

    def __call__(self, *words, status=0, timeout_s=170):
        """Run a command to its end. With `status=None`, any exit status will do."""
        with self.start(*words) as process:
            try:
                out, err = process.communicate(timeout=timeout_s)
            finally:
                process.kill()
        assert "Traceback" not in err, err
        assert status in (None, process.returncode), f"{words}: {process.returncode}\n{out}{err}"
        return subprocess.CompletedProcess(words, process.returncode, out, err)

    def start(self, *words):
        return subprocess.Popen(
            [*self.command, *map(str, words)],
            cwd=self.folder,
            env=os.environ | self.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def terminal(self, *words):
        return Terminal([*self.command, *words], cwd=self.folder, env=self.variables, patience_s=60)

    @property
    def env(self):
        return Environment(self.folder)

    def show(self):
        return json.loads(self("show", "--json").stdout)

    def write_agent(self, label, extra=""):
        (self.folder / "agent.py").write_text(AGENT.format(label=label, extra=extra))

    def write_dotenv(self, **values):
        values = {"FLAGS": self.flags, "OUTLAST_GRACE_S": 0.2, **values}
        (self.folder / ".env").write_text("".join(f"{k}='{v}'\n" for k, v in values.items()))

    def use(self, provider, **values):
        self.variables |= provider.env
        self.write_dotenv(**values)

    def processes(self):
        """Found by their working folder, so independently of how `down` finds them."""
        return [
            process
            for process in psutil.process_iter(["cwd"])
            if (process.info["cwd"] or "").startswith(str(self.folder / ".outlast"))
        ]


class InProcess(Project):
    """The same commands without the cost of starting Python for each."""

    def __call__(self, *words, status=0):
        with chdir(self.folder):
            result = CliRunner().invoke(
                build_app(load=words[:1]),
                list(map(str, words)),
                env=self.variables,
                catch_exceptions=False,
            )
        assert status in (None, result.exit_code), f"{words}: {result.exit_code}\n{result.output}"
        return result


def say_instructions(request):
    """A provider's script: the answer names the release that asked."""
    return request["messages"][0]["content"]
