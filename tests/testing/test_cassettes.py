import json

import openai
import pytest

from outlast.testing import Call, Cassette, Drop, Error, ScriptedProvider, Stall, wait_until
from tests.testing.streams import KEY, STREAMS, AnyProvider, ask

CHAT = "/v1/chat/completions"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "new folder" / "shop.json"


def say(cassette, text="Hi", **options):
    choices = [event["choices"][0] for event in ask(CHAT, cassette, text, **options)]
    return "".join(choice["delta"].get("content", "") for choice in choices)


def record(file, answers, **options):
    with (
        ScriptedProvider([answer for _, answer in answers]) as provider,
        Cassette(file, record_from=provider.url, **options) as cassette,
    ):
        for text, _ in answers:
            say(cassette, text)


@pytest.mark.parametrize("path", STREAMS)
def test_each_api_replays_as_recorded_with_no_provider_and_no_key(file, path):
    with AnyProvider() as provider, Cassette(file, record_from=provider.url) as cassette:
        assert list(ask(path, cassette)) == STREAMS[path]
    with Cassette(file) as cassette:
        assert list(ask(path, cassette, key=cassette.env["OPENAI_API_KEY"])) == STREAMS[path]
    text = file.read_text()
    assert KEY not in text
    assert "acme-corp" not in text
    assert '      {"role": "user", "content": "Hi"}' in text.splitlines()


def test_secrets_are_removed_wherever_they_appear(file, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "from-environment")
    question = f'{KEY} from-environment from-the-query hun"ter hun%22ter [a]'
    answer = ["It is s", "k-test-01234", "56789.", Call("log_in", {"password": 'hun"ter'})]
    with (
        ScriptedProvider([answer]) as provider,
        Cassette(file, record_from=provider.url, secrets=['hun"ter']) as cassette,
    ):
        assert say(cassette, question, extra_query={"key": "from-the-query"}) == f"It is {KEY}."
    for secret in "01234", "56789", "from-environment", "from-the-query", "hun\\", "hun%":
        assert secret not in file.read_text()
    monkeypatch.delenv("SHOP_TOKEN")
    with Cassette(file) as cassette:
        assert say(cassette, question, key="none") == "It is [redacted]."
        with pytest.raises(openai.BadRequestError) as raised:
            say(cassette, f"{KEY} and something else")
        assert KEY not in str(raised.value)


def test_call_ids_may_differ_but_not_how_they_pair_up(file):
    record(file, [("call_ab12_1 call_ab12_2 call_ab12_1", "Done")])
    with Cassette(file) as cassette:
        assert say(cassette, "call_ff00_3 call_ff00_4 call_ff00_3") == "Done"
        with pytest.raises(openai.BadRequestError):
            say(cassette, "call_ff00_3 call_ff00_4 call_ff00_4")


def test_equal_requests_replay_in_order_and_then_repeat(file):
    with (
        ScriptedProvider([Error(429, retry_after_s=1), "Half \ud83d\u2028", "B"]) as provider,
        Cassette(file, record_from=provider.url) as cassette,
    ):
        with pytest.raises(openai.RateLimitError):
            say(cassette, "a")
        say(cassette, "a")
        say(cassette, "b")
    with Cassette(file) as cassette:
        assert say(cassette, "b") == "B"
        with pytest.raises(openai.RateLimitError) as raised:
            say(cassette, "a")
        assert raised.value.response.headers["retry-after"] == "1"
        assert say(cassette, "a") == say(cassette, "a") == "Half \ud83d\u2028"


def test_interrupted_calls_are_not_recorded(file):
    with (
        ScriptedProvider([["a", Stall()], ["b", Drop()], "Whole"]) as provider,
        Cassette(file, record_from=provider.url) as cassette,
    ):
        stream = ask(CHAT, cassette)
        next(stream)
        stream.close()
        wait_until(lambda: provider.hangups)
        with pytest.raises(openai.APIError):
            say(cassette)
        say(cassette)
    with Cassette(file) as cassette:
        assert say(cassette) == "Whole"


def test_a_miss_shows_where_the_request_differs(file):
    record(file, [("Refund order 17", "Done")])
    with Cassette(file) as cassette, pytest.raises(openai.BadRequestError, match="no recording"):
        say(cassette, "Refund order 18")
    [miss] = cassette.misses
    assert 'messages.0.content: recorded "Refund order 17", now "Refund order 18"' in miss
    with Cassette(file, match_on=lambda body: len(body["messages"])) as cassette:
        assert say(cassette, "Refund order 18") == "Done"


def test_a_failed_recording_leaves_the_old_one(file):
    record(file, [("Hi", "Good")])
    before = file.read_bytes()
    with pytest.raises(openai.AuthenticationError):
        record(file, [("Hi", Error(401))])
    assert file.read_bytes() == before


def test_a_file_saved_on_windows_replays(file):
    record(file, [("Hi", "Grüße")])
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    with Cassette(file) as cassette:
        assert say(cassette) == "Grüße"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps({"version": 2, "other": 1}), "version 2, but this Outlast reads 1"),
        (json.dumps({"version": 1, "exchanges": [{}]}), "is not a cassette"),
        ("[]", "is not a cassette"),
        ("<<<<<<< HEAD", "is not a cassette"),
    ],
)
def test_a_newer_or_damaged_file_is_refused(tmp_path, content, message):
    (tmp_path / "c.json").write_text(content)
    with pytest.raises(ValueError, match=message):
        Cassette(tmp_path / "c.json")


def test_a_missing_file_says_how_to_record_it(file):
    with pytest.raises(FileNotFoundError, match="--outlast-record"):
        Cassette(file)
