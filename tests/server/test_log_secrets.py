import json
import logging

from outlast.server import logs


def test_the_json_log_keeps_secrets_out_of_the_fields_that_an_app_adds(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "hunter2hunter2")
    extra = {"key": "outlast_sk_abc", "sent": {"headers": [("x-token", "hunter2hunter2")], "n": 3}}
    entry = json.loads(logs._Json().format(logging.makeLogRecord({"name": "shop", **extra})))
    assert entry["key"] == "outlast_sk_[redacted]"
    assert entry["sent"] == {"headers": [["x-token", "[redacted]"]], "n": 3}
