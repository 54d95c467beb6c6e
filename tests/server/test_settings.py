"""Settings come from variables, and a bad one is named."""

from dataclasses import fields

import pytest

from outlast.host import Settings, SetupError
from outlast.runtime import Tuning
from outlast.server.settings import tuning


def test_every_setting_is_described_and_the_runtimes_are_all_among_them():
    assert all(field.description for field in Settings.model_fields.values())
    assert {field.name for field in fields(Tuning)} <= set(Settings.model_fields)
    assert tuning(Settings(lease_s=2)) == Tuning(lease_s=2)


def test_code_beats_our_variable_and_that_beats_port(monkeypatch):
    monkeypatch.setenv("PORT", "1")
    monkeypatch.setenv("OUTLAST_PORT", "")
    assert Settings().port == 1
    monkeypatch.setenv("OUTLAST_PORT", " 2 ")
    assert Settings().port == 2
    assert Settings(port=3).port == 3


def test_lists_and_words_are_read_as_people_write_them(monkeypatch):
    monkeypatch.setenv("OUTLAST_CORS_ORIGINS", "https://a.example/, http://localhost:3000,")
    monkeypatch.setenv("OUTLAST_LOG_LEVEL", "DEBUG\r")
    assert Settings().cors_origins == ("https://a.example", "http://localhost:3000")
    assert Settings().log_level == "debug"


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("PORT", "eighty"),
        ("OUTLAST_PORT", "70000"),
        ("OUTLAST_RETENTION_S", "30d"),
        ("OUTLAST_LEASE_S", "inf"),
        ("OUTLAST_CORS_ORIGINS", "https://*.example"),
        ("OUTLAST_WEBHOOK_URLS", "ftp://user:hunter2@files.example"),
        ("OUTLAST_WEBHOOK_SECRET", "hunter2"),
    ],
)
def test_a_bad_value_is_named_by_its_variable_and_not_repeated(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(SetupError, match=variable) as raised:
        Settings()
    assert value not in str(raised.value)


def test_a_misspelt_setting_is_refused():
    with pytest.raises(SetupError, match="no setting named 'max_que'"):
        Settings(max_que=3)
