"""`Host` in the user's own process: mistakes are named where they are made."""

import asyncio

import pytest

from outlast import Agent, Caller, Host, Limits
from outlast.host import SetupError
from outlast.models import Finish, ModelError, Usage
from outlast.testing import Call, ScriptedModel


class Busy:
    name = "busy"

    async def stream(self, request):
        raise ModelError("busy", "Come back later", transient=True)
        yield


class Unplugged(Busy):
    async def open(self):
        raise OSError("No GPU")


class Stuck(Busy):
    async def aclose(self):
        raise OSError("Still in use")


def host_of(model, tmp_path):
    agent = Agent("shop", model=model, limits=Limits(model_retries=1, backoff_s=0))
    return Host([agent], database=tmp_path / "turns.db")


async def test_a_model_that_cannot_open_is_a_setup_error(tmp_path):
    with pytest.raises(SetupError, match="'shop' could not open its model: OSError: No GPU"):
        await host_of(Unplugged(), tmp_path).__aenter__()


async def test_a_database_that_cannot_be_opened_is_a_setup_error(tmp_path):
    causes = {
        tmp_path / "turns.db": "in use by another",
        tmp_path / "missing" / "turns.db": "does not exist",
        "mysql://127.0.0.1/shop": "cannot use a 'mysql:' address",
    }
    async with host_of(Busy(), tmp_path):
        for database, cause in causes.items():
            with pytest.raises(SetupError, match=cause):
                await Host([Agent("shop", model=Busy())], database=database).__aenter__()


async def test_a_model_that_cannot_close_is_only_logged(tmp_path, caplog):
    async with host_of(Stuck(), tmp_path):
        pass
    assert "could not close its model: OSError: Still in use" in caplog.text


async def test_a_providers_words_and_the_hosts_are_two_sentences(tmp_path):
    async with host_of(Busy(), tmp_path) as host:
        result = await (await host.start("shop", "Hi")).result()
    assert result.error.message == "Come back later. The model was asked 2 times."


@pytest.mark.parametrize("name", ["agent", "message", "caller", "conversation", "idempotency_key"])
async def test_a_mistyped_argument_is_named_even_if_it_is_false(tmp_path, name):
    with pytest.raises(TypeError, match=f"{name} must be a .*, not int"):
        await host_of(Busy(), tmp_path).start(**{"agent": "shop", "message": "Hi", name: 0})


async def test_only_true_approves_and_only_text_is_a_verified_result(tmp_path):
    agent, runs = Agent("shop", model=ScriptedModel([Call("pay"), "Paid."])), []

    @agent.tool(approval=True)
    def pay():
        runs.append("pay")
        raise ConnectionError("The bank hung up.")

    async with Host([agent], database=tmp_path / "turns.db") as host:
        asking = await (await host.start("shop", "Pay")).result()
        [call] = asking.approvals
        for approvals in ({call.id: "no"}, [call.id], {}):
            with pytest.raises(TypeError, match="True or False"):
                await host.answer(asking.id, approvals)
        with pytest.raises(TypeError, match="caller must be a Caller"):
            await host.answer(asking.id, {call.id: True}, caller="")
        assert runs == []

        turn = await host.answer(asking.id, {call.id: True})
        await turn.result()
        with pytest.raises(TypeError, match="ids to text"):
            await turn.retry(results={call.id: {"paid": True}})
        await turn.retry(results={call.id: "It went through."})
        assert ((await turn.result()).output_text, runs) == ("Paid.", ["pay"])


@pytest.mark.parametrize("context", [{"session": object()}, "acme", None])
def test_a_callers_context_that_cannot_be_stored_is_refused_at_once(context):
    with pytest.raises(TypeError, match="must be a dict of JSON data"):
        Caller("acme", context=context)


@pytest.mark.parametrize(
    ("mistake", "code"),
    [
        (asyncio.CancelledError(), "model_error"),
        (ModelError(429, OSError("Busy"), transient=None), "429"),
        (Usage(input_tokens=1.5), "model_error"),
    ],
)
async def test_a_mistake_in_a_users_model_fails_the_turn_and_not_its_worker(
    tmp_path, mistake, code
):
    class Mistaken(Busy):
        async def stream(self, request):
            if isinstance(mistake, BaseException):
                raise mistake
            yield mistake
            yield Finish("stop")

    async with host_of(Mistaken(), tmp_path) as host:
        result = await (await host.start("shop", "Hi")).result()
    assert [error.code for error in result.errors] == [code]
