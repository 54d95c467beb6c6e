"""The Open Responses conformance suite."""

import json
import subprocess
import sys
from pathlib import Path

from outlast.testing import Call, Reasoning
from tests.compat.model import USAGE


def model(request):
    if request.get("tool_choice") == "required":
        return [Call("get_weather", {"location": "San Francisco"}), USAGE]
    return [*([Reasoning("Easy.")] if "reasoning_effort" in request else []), "Four.", USAGE]


def test_llm_comply_passes_all_its_tests(shop):
    shop.provider.script = model
    program = Path(sys.executable).with_name("llm-comply")
    command = [program, "-u", shop.url, "-k", "unused", "-m", "like-gpt-5", "--json"]
    run = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    results = json.loads(run.stdout)["results"]
    assert [result for result in results if result["status"] != "passed"] == []
    assert (len(results), run.returncode) == (13, 0)
