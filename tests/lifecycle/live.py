"""`make test-live`: runs Tier 2, and nothing else, within the test run's deadline."""

import argparse
import os
import signal
import subprocess
import sys

from outlast.deploy.scaffold import model_problem
from tests.lifecycle.deadlines import MODES, RUN_S
from tests.lifecycle.golden_path import LOCAL_MODEL
from tests.lifecycle.runs import CHECKOUT


def main():
    parser = argparse.ArgumentParser(prog="make test-live")
    parser.add_argument("MODE", choices=[*MODES, "both"])
    parser.add_argument("MODEL", nargs="?")
    given = parser.parse_args()
    model = given.MODEL or LOCAL_MODEL
    if problem := model_problem(model):
        parser.error(problem)
    provider = model.partition(":")[0].removesuffix("-chat").upper()
    key, address = f"{provider}_API_KEY", f"{provider}_BASE_URL"
    if provider in ("OPENAI", "ANTHROPIC") and not (os.getenv(key) or os.getenv(address)):
        parser.error(f"{model} needs {key}.")

    test = "tests/lifecycle/test_live.py::test_the_golden_path_with_a_live_model"
    tests = [f"{test}[{mode}]" for mode in MODES if given.MODE in (mode, "both")]
    command = [sys.executable, "-m", "pytest", "-m", "live", "-s", "-q", *tests]
    env = os.environ | {"LIFECYCLE_MODEL": model}
    with subprocess.Popen(command, cwd=CHECKOUT, env=env) as pytest:
        # Ctrl-C reaches pytest by itself, which must be left to tear down.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            return pytest.wait(RUN_S)
        except subprocess.TimeoutExpired:
            pytest.kill()
            return f"The run did not end within {RUN_S} s. Run `make sweep`."


if __name__ == "__main__":
    sys.exit(main())
