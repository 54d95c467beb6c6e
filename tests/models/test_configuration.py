import asyncio
import os
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from outlast.core.parts import Finish
from outlast.models import Anthropic, LocalModel, Ollama, OpenAIChat, OpenAIResponses, resolve
from outlast.models.remote import missing_key
from outlast.models.transport import proxy_for
from tests.models.dialects import DONE
from tests.models.provider import Provider, hear


@pytest.fixture(autouse=True)
def no_inherited_proxy(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("spec", "kind"),
    [
        ("openai-chat:gpt-4o-mini", OpenAIChat),
        ("openai:gpt-5", OpenAIResponses),
        ("anthropic:claude-haiku-4-5", Anthropic),
        ("ollama:qwen3:8b", Ollama),
        ("local:owner/repo:Q8_0", LocalModel),
    ],
)
def test_a_spec_names_its_model(spec, kind):
    model = resolve(f" {spec}\r\n")
    assert (type(model), model.name) == (kind, spec)


@pytest.mark.parametrize("spec", ["", "gpt-4o", "openai:", "gemini:flash"])
def test_a_bad_spec_is_told_the_providers(spec):
    with pytest.raises(ValueError, match="openai-chat, openai, anthropic, ollama, local"):
        resolve(spec)


def test_resolving_imports_nothing_heavy():
    code = (
        "import sys, outlast.models as m; m.resolve('openai:x'); m.resolve('local:a/b');"
        "assert not {'aiohttp', 'numpy', 'huggingface_hub'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("adapter", "prefix"),
    [(OpenAIChat, "OPENAI"), (OpenAIResponses, "OPENAI"), (Anthropic, "ANTHROPIC")],
)
async def test_the_providers_variables_are_read(provider, monkeypatch, adapter, prefix):
    model = provider.model(adapter, base_url=None, api_key=None)
    monkeypatch.setenv(f"{prefix}_BASE_URL", f"{provider.url}/\r")
    monkeypatch.delenv(f"{prefix}_API_KEY", raising=False)
    provider.answer(status=401)
    assert f"{prefix}_API_KEY is not set" in (await hear(model)).error.message
    monkeypatch.setenv(f"{prefix}_API_KEY", " secret\r")
    await hear(model)
    assert {"secret", "Bearer secret"} & set(provider.requests[-1].headers.values())


async def test_ollama_is_found_by_its_own_variable_and_gets_no_openai_key(provider, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", provider.url.removeprefix("http://"))
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    monkeypatch.delenv("OLLAMA_API_KEY", raising=False)
    await hear(provider.model(Ollama, base_url=None, api_key=None))
    assert provider.requests[0].target == "/v1/chat/completions"
    assert "authorization" not in provider.requests[0].headers


@pytest.mark.parametrize("address", ["127.0.0.1:port", "127.0.0.1:99999", "[::1"])
async def test_a_garbled_ollama_host_is_a_clear_error(monkeypatch, address):
    monkeypatch.setenv("OLLAMA_HOST", address)
    monkeypatch.delenv("OLLAMA_API_KEY", raising=False)
    assert missing_key(Ollama("tiny")) is None
    assert "Check OLLAMA_HOST" in (await hear(Ollama("tiny"))).error.message


async def test_a_request_goes_through_the_proxy(provider, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", provider.url.replace("//", "//user:password@"))
    provider.answer(DONE)
    model = provider.model(OpenAIChat, base_url="http://provider.invalid/v1")
    assert await hear(model) == [Finish()]
    assert provider.requests[0].target == "http://provider.invalid/v1/chat/completions"
    assert provider.requests[0].headers["proxy-authorization"] == "Basic dXNlcjpwYXNzd29yZA=="


async def test_a_proxys_refusal_does_not_show_its_password(provider, monkeypatch):
    monkeypatch.setenv("https_proxy", provider.url.replace("//", "//user:password@"))
    provider.answer(status=407)
    error = (await hear(provider.model(OpenAIChat, base_url="https://provider.invalid"))).error
    assert provider.requests[0].target == "provider.invalid:443"
    assert "authorization" not in provider.requests[0].headers
    assert (
        error.message == "The connection to provider.invalid failed: the proxy answered HTTP 407."
    )
    assert not error.transient


@pytest.mark.parametrize(
    ("host", "proxy"),
    [
        ("far.invalid", "http://proxy.invalid:1"),
        ("api.near.invalid:8", None),
        ("localhost:8", None),
        ("[::1]", None),
    ],
)
def test_no_proxy_and_loopback_go_direct(monkeypatch, host, proxy):
    monkeypatch.setenv("ALL_PROXY", "proxy.invalid:1")
    monkeypatch.setenv("NO_PROXY", "other.invalid, .near.invalid")
    assert proxy_for(urlsplit(f"https://{host}/v1")) == proxy


def test_a_model_works_again_on_another_event_loop():
    model = OpenAIChat("m", api_key="")

    async def use():
        async with Provider() as provider:
            provider.answer(DONE)
            model.base_url = provider.url
            heard = await hear(model)
            await model.aclose()
        return heard

    assert asyncio.run(use()) == asyncio.run(use()) == [Finish()]
