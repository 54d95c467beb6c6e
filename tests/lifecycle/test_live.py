"""Tier 2: `make test-live`."""

import os

import pytest

from outlast.deploy.variables import PROVIDERS
from tests.lifecycle.deadlines import MODE_S, MODES
from tests.lifecycle.golden_path import LOCAL_MODEL, summary, walk
from tests.lifecycle.runs import LOGS


@pytest.mark.live
@pytest.mark.timeout(MODE_S)
@pytest.mark.parametrize("mode", MODES)
def test_the_golden_path_with_a_live_model(mode):
    model = os.environ.get("LIFECYCLE_MODEL") or LOCAL_MODEL
    provider = model.partition(":")[0].removesuffix("-chat").replace("local", "hf").upper()
    variables = {name: os.environ.get(name, "") for name in PROVIDERS if name.startswith(provider)}
    print("\n" + summary(f"{mode}, {model}", walk(mode, model, variables, LOGS)))
