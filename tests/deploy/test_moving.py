"""The manual's way from SQLite to PostgreSQL, with real hosts that get a deployment's variables."""

import re
import shlex

from outlast import Client
from outlast.deploy import variables
from outlast.testing import Call, HostProcess, ScriptedProvider
from tests.docs.reference import DOCS

AGENT = """
from outlast import Agent, ToolContext

agent = Agent("shop", model="openai-chat:any", workspace=True)


@agent.tool
def note(text: str, ctx: ToolContext) -> str:
    with open(ctx.workspace / "notes", "a") as notes:
        notes.write(text)
    return (ctx.workspace / "notes").read_text()
"""


def note_and_read_back(request):
    last = request["messages"][-1]
    return Call("note", {"text": last["content"]}) if last["role"] == "user" else last["content"]


def ask(project, message, after=None):
    env = project.env
    given = variables.of_host(env.state.settings, host="127.0.0.1", port=0, data=str(env.data))
    database = given.pop("OUTLAST_DATABASE")
    with HostProcess("agent.py", database=database, env=given, cwd=project.folder) as host:
        turn = Client(host.url, api_key=env.state.api_key).start(message, after=after).follow()
        host.stop()
    return turn


def test_workspaces_come_along_to_postgres(project, postgres_url):
    manual = (DOCS / "operations.md").read_text()
    [steps] = re.findall(r"```sh\n(outlast stop\noutlast db copy .*?)```", manual, re.S)
    *moving, deploy = re.sub(r"postgresql://\S+", postgres_url, steps).splitlines()
    assert deploy == "outlast deploy"
    (project.folder / "agent.py").write_text(AGENT)
    with ScriptedProvider(note_and_read_back) as provider:
        project.use(provider)
        project("provision")
        before = ask(project, "one, ")

        for line in moving:
            project(*shlex.split(line)[1:])

        assert project.env.state.settings.postgres_url == postgres_url
        assert ask(project, "two", after=before.id).output_text == "one, two"
