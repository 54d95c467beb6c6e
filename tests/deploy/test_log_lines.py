import json

import pytest

from outlast.deploy import log_lines

ENTRY = {"time": "now", "level": "error", "logger": "uvicorn.error", "message": "Oh."}


def entries(text, **options):
    return [json.loads(line) for line in "".join(log_lines.as_json([text], **options)).splitlines()]


@pytest.mark.parametrize(
    "line",
    ["== Starting", "42", '{"total": 3}', '{"level": NaN, "message": 1}', "[" * 10**5, "a\u2028b"],
    ids=lambda line: line[:12],
)
def test_what_is_no_entry_becomes_the_message_of_one(line):
    printed = entries(f"{line}\n\n{json.dumps(ENTRY)}\n")
    assert printed == [{"level": "info", "logger": "output", "message": line}, ENTRY]


def test_the_prefix_of_kubectl_becomes_a_field():
    printed = entries(f"[pod/shop-1/host] {json.dumps(ENTRY)}\n", from_pods=True)
    assert printed == [ENTRY | {"pod": "shop-1"}]
