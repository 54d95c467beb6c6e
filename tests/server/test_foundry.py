"""What Foundry's gateway adds to a request: the user, and its own name for the agent."""

import aiohttp

from outlast import Agent, Caller, Host
from outlast.testing import ScriptedModel
from tests.server.served import Served, listen, serve


def user(name):
    return {"x-agent-user-id": name}


async def test_without_keys_each_user_of_the_gateway_has_only_their_own(file):
    async with serve(file, allow_keyless=True) as http:
        path = f"/responses/{(await http.create(headers=user('ada'))).json['id']}"
        assert (await http("GET", path, headers=user("ada"))).status == 200
        assert (await http("GET", path, headers=user("bob"))).status == 404
        assert (await http("GET", "/responses", headers=user("bob"))).json["data"] == []
        token = await http("POST", "/v1/tokens", headers=user("bob"), json={"owner": "ada"})
        assert token.status == 403
        for name in ("", "a" * 201):
            assert (await http("GET", path, headers=user(name))).status == 400
        async with http.session.get(
            http.url + path, headers=[*user("ada").items(), *user("bob").items()]
        ) as twice:
            assert twice.status == 400


async def test_the_header_changes_nothing_for_a_key_or_an_apps_own_authentication(file):
    async with serve(file) as http:
        key = await http.key("bob")
        assert (await http("GET", "/v1/me", key, headers=user("ada"))).json["owner"] == "bob"
        assert (await http("GET", "/v1/me", headers=user("ada"))).status == 401
    async with serve(file, authenticate=lambda request: Caller("eve")) as http:
        assert (await http("GET", "/v1/me", headers=user("ada"))).json["owner"] == "eve"


async def test_a_reference_picks_the_agent_unless_model_does_and_comes_back(file):
    agents = [Agent(name, model=ScriptedModel(lambda request: "Hi")) for name in ("shop", "desk")]
    host = Host(agents, database=file)
    async with listen(host.app) as url, aiohttp.ClientSession() as session:
        http = Served(host, url, session)
        for name, model, answering in [
            ("desk", None, "desk"),
            ("desk", "gpt-4o", "desk"),
            ("desk", "shop", "shop"),
            ("named-in-foundry", "desk", "desk"),
        ]:
            reference = {"type": "agent_reference", "name": name, "version": "3"}
            made = await http.create(model=model, agent_reference=reference, agent_session_id="s")
            read = (await http("GET", f"/responses/{made.json['id']}")).json
            assert (read["model"], read["agent_reference"]) == (answering, reference)
        refused = await http.create(model="shop", agent_reference={"type": "other", "name": "x"})
        assert refused.status == 400
