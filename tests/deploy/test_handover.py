"""A switch between real releases, as clients that never retry or reconnect see it.

Releases are slow to build, so the tests of each database share a deployment, in any order.
"""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection

import openai
import pytest
from websockets import ConnectionClosed
from websockets.sync.client import connect

from outlast.deploy import door, processes, rollout
from outlast.testing import Call, Gate, ScriptedProvider, wait_until
from tests.ahp.client import address
from tests.deploy.project import Project, say_instructions

pytestmark = pytest.mark.timeout(600)

# The tool notes each run in a file, and ends when the test lets it.
TOOLS = """
from outlast import tool

@tool(timeout_s=600)
def charge(order: str) -> str:
    "Charge for an order."
    with (flags / f"runs-{order}").open("a") as runs:
        runs.write("x")
    print("charging", order)
    while not (flags / f"finish-{order}").exists():
        time.sleep(0.02)
    return "charged"
"""
LONG_GRACE_S = 120


class Shop(Project):
    def __init__(self, parent, **options):
        super().__init__(parent, **options)
        self.gates = {}

    def script(self, request):
        label, last = say_instructions(request), request["messages"][-1]
        if last["role"] == "tool":
            return f"{label} heard {last['content']}"
        match last["content"].split():
            case ["charge", order]:
                return Call("charge", {"order": order})
            case ["stream", name]:
                return ["first ", self.gates[name], "last"]
        return label

    def write_agent(self, label, extra=""):
        super().write_agent(label, TOOLS + extra)
        file = self.folder / "agent.py"
        file.write_text(file.read_text().replace("instructions=", "tools=[charge], instructions="))

    def set_grace(self, grace_s):
        state = self.env.state if self.env.exists else None
        if not (state and state.live and self.grace_s == grace_s):
            self.grace_s = grace_s
            self.write_dotenv(OUTLAST_GRACE_S=grace_s)
            self("provision")
            self("deploy", timeout_s=600)

    def client(self):
        state = self.env.state
        return openai.OpenAI(base_url=state.settings.url, api_key=state.api_key, max_retries=0)

    def hosts(self):
        return processes.outermost(processes.marked(self.env.mark("host")))

    def has_one_host(self):
        return len(self.hosts()) == 1

    def runs(self, order):
        file = self.flags / f"runs-{order}"
        return len(file.read_text()) if file.exists() else 0

    def finish(self, order):
        (self.flags / f"finish-{order}").touch()


@pytest.fixture(scope="module")
def shops(tmp_path_factory, request):
    with ExitStack() as exits:
        made = {}

        def get(kind):
            if kind not in made:
                url = kind
                if kind == "postgres":
                    url = request.getfixturevalue("postgres_cluster").create_database()
                shop = made[kind] = exits.enter_context(Shop(tmp_path_factory.mktemp(kind)))
                shop.use(exits.enter_context(ScriptedProvider(shop.script)))
                shop.write_agent("one")
                shop("provision", "--database", url)
            return made[kind]

        yield get


@pytest.fixture
def shop(shops, request):
    kind = getattr(request, "param", "sqlite")
    if kind == "postgres":
        request.getfixturevalue("postgres_cluster")
    found = shops(kind)
    found.write_agent("one")
    return found


on_both = pytest.mark.parametrize("shop", ["sqlite", "postgres"], indirect=True)


def ask(client, text="Which release?"):
    response = client.responses.create(model="shop", input=text)
    assert response.status == "completed"
    return response.output_text


@contextmanager
def steady_requests(shop):
    """Turns on a kept connection and on fresh ones, and readiness. Any refusal fails the block."""
    done, where = threading.Event(), shop.env.state.settings.address

    def turns(kept):
        with shop.client() as client:
            headers = {} if kept else {"Connection": "close"}
            while not done.wait(0.1):
                ask(client.with_options(default_headers=headers))

    def readiness():
        with closing(HTTPConnection(*where, timeout=60)) as connection:
            while not done.wait(0.005):
                connection.request("GET", "/readiness")
                reply = connection.getresponse()
                assert (reply.status, reply.read()) == (200, b'{"status":"ready"}')

    with ThreadPoolExecutor() as pool:
        running = [pool.submit(turns, True), pool.submit(turns, False), pool.submit(readiness)]
        try:
            yield
        finally:
            done.set()
        for each in running:
            each.result()


def read_until(lines, words):
    assert any(words in line for line in lines), words


def check_long_work_survives(shop, command, order, successor):
    """The command cannot end before the tool does, and meanwhile the next release answers."""
    gate = shop.gates[order] = Gate()
    with shop.client() as client, ThreadPoolExecutor() as pool:
        try:
            stream = client.responses.create(model="shop", input=f"stream {order}", stream=True)
            charged = pool.submit(ask, client, f"charge {order}")
            gate.wait_until_reached()
            wait_until(lambda: shop.runs(order))
            with shop.start(command) as switching:
                try:
                    read_until(switching.stderr, "The old host finishes")
                    wait_until(lambda: ask(client) == successor)
                    assert switching.poll() is None
                finally:
                    gate.open()
                    shop.finish(order)
                assert "stranded" not in switching.stderr.read()
            assert switching.returncode == 0
        finally:
            shop.finish(order)
        assert list(stream)[-1].response.output_text == "first last"
        assert charged.result() == f"{successor} heard charged"
    assert shop.runs(order) == 1


@on_both
def test_a_redeploy_and_a_rollback_refuse_nothing_and_let_long_work_finish(shop):
    shop.set_grace(LONG_GRACE_S)
    shop("deploy")
    with steady_requests(shop):
        shop.write_agent("two")
        check_long_work_survives(shop, "deploy", "a", "two")
        check_long_work_survives(shop, "rollback", "b", "one")
    wait_until(shop.has_one_host)
    assert "key_" in shop("keys", "list").stdout


@on_both
def test_replies_that_outlast_the_grace_end_whole_and_an_idle_connection_lives_on(shop):
    shop.set_grace(0.2)
    streamed, awaited = shop.gates["c"], shop.gates["d"] = Gate(), Gate()
    idle = HTTPConnection(*shop.env.state.settings.address, timeout=60)
    with shop.client() as client, ThreadPoolExecutor() as pool, closing(idle):
        try:
            idle.request("GET", "/readiness")
            idle.getresponse().read()
            stream = client.responses.create(model="shop", input="stream c", stream=True)
            answer = pool.submit(ask, client, "stream d")
            streamed.wait_until_reached()
            awaited.wait_until_reached()
            with steady_requests(shop):
                shop("deploy", "--restart")
            assert len(shop.hosts()) == 2
        finally:
            streamed.open()
            awaited.open()
        events = list(stream)
        deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
        assert ("".join(deltas), events[-1].type) == ("first last", "response.completed")
        assert answer.result() == "first last"

        wait_until(shop.has_one_host)
        idle.request("GET", "/readiness")
        assert idle.getresponse().status == 200


def test_a_websocket_is_told_to_reconnect(shop):
    shop.set_grace(0.2)
    state = shop.env.state
    with connect(address(state.settings.url, state.api_key), proxy=None) as socket:
        shop("deploy", "--restart")
        with pytest.raises(ConnectionClosed) as closed:
            socket.recv(60)
    assert closed.value.rcvd.code == 1012


def test_a_cut_tool_and_a_missing_agent_are_named(shop):
    shop.write_agent("one", "helper = Agent('helper', model='openai-chat:any', instructions='x')")
    shop.set_grace(0.2)
    shop("deploy")
    gate = shop.gates["e"] = Gate()
    with shop.client() as client:
        cut = client.responses.create(model="shop", input="charge e", background=True)
        orphan = client.responses.create(model="helper", input="stream e", background=True)
        gate.wait_until_reached()
        wait_until(lambda: shop.runs("e"))
        shop.write_agent("one")
        said = shop("deploy").stderr
        assert f"{cut.id}: its call of charge was cut off" in said
        assert f"{orphan.id}: this release has no agent named helper" in said
        for turn in (cut, orphan):
            client.responses.cancel(turn.id)
    assert shop.runs("e") == 1
    shop.finish("e")


def test_a_failed_start_a_killed_deploy_and_a_crash_refuse_nothing(shop):
    shop.set_grace(0.2)
    wait_until(shop.has_one_host)
    hosts = shop.hosts()
    with steady_requests(shop):
        shop.write_agent("broken", "if serving: raise RuntimeError('out of cheese')")
        assert "out of cheese" in shop("deploy", status=1).stderr
        assert shop.hosts() == hosts

        (shop.flags / "hold-start").touch()
        with shop.start("deploy", "--restart") as deploying:
            wait_until((shop.flags / "held").exists, timeout_s=170)
            deploying.kill()
        (shop.flags / "hold-start").unlink()
        (shop.flags / "held").unlink()
        shop("deploy", "--restart")
    wait_until(shop.has_one_host)

    [host] = shop.hosts()
    host.kill()
    wait_until(lambda: not processes.is_alive(host))
    with shop.client() as client:
        assert ask(client)
        shop.finish("f")
        ask(client, "charge f")

    log = [json.loads(line)["message"] for line in shop("logs", "-n", 10_000).stdout.splitlines()]
    for words in ("Starting release", "out of cheese", "charging f", "Serving shop"):
        assert any(words in message for message in log), words


def test_the_port_is_freed_for_a_host_that_cannot_share_it(shop):
    shop.set_grace(0.2)
    [before] = door.find(shop.env)
    other = "localhost" if shop.env.state.settings.host == "127.0.0.1" else "127.0.0.1"
    shop("provision", "--host", other)
    assert "Requests are refused meanwhile" in shop("deploy", "--restart").stderr
    assert not processes.is_alive(before)


def test_down_ends_a_host_that_lingers(shop):
    shop.set_grace(0.2)
    gate = shop.gates["g"] = Gate()
    with shop.client() as client:
        stream = client.responses.create(model="shop", input="stream g", stream=True)
        gate.wait_until_reached()
        shop("deploy", "--restart")
        assert len(shop.hosts()) == 2
        shop("down", "--force")
        stream.close()
    gate.open()
    assert shop.processes() == []


def test_requests_wait_while_a_host_must_stop_first(shop, monkeypatch):
    """As it must before a migration, of which there is none since hosts have handed over."""
    shop.set_grace(0.2)
    monkeypatch.setattr(rollout, "_can_overlap", lambda env, launch: False)
    hosts, said = shop.hosts(), []

    def progress(line):
        said.append(line)
        assert "Starting" not in line or not any(map(processes.is_alive, hosts))

    env = shop.env
    with closing(HTTPConnection(*env.state.settings.address, timeout=60)) as connection:
        with ThreadPoolExecutor() as pool, rollout.changing(env):
            switching = pool.submit(rollout.activate, env, env.state.live, progress)
            while not switching.done():
                connection.request("GET", "/readiness")
                assert connection.getresponse().read() == b'{"status":"ready"}'
        switching.result()
    assert any("Requests wait meanwhile" in line for line in said)
