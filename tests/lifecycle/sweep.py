"""`make sweep`: purges what crashed runs of the golden path have left. Live runs are left alone."""

import sys
from contextlib import ExitStack

from tests.lifecycle.runs import LOGS, Run, TeardownFailed, locked, root


def sweep(logs=LOGS):
    """Tries every run, and returns how many it could not purge."""
    failures = 0
    for folder in sorted(root().glob("run-*")):
        with ExitStack() as exits:
            try:
                with locked(root()):
                    exits.enter_context(locked(folder, wait=False))
            except (BlockingIOError, FileNotFoundError):
                print(f"Skipped {folder}, which is in use.")
                continue
            try:
                Run(folder, logs).tear_down()
                print(f"Purged {folder}.")
            except (TeardownFailed, OSError, ValueError) as error:
                print(f"Could not purge {folder}. {error}", file=sys.stderr)
                failures += 1
    print(f"{failures} could not be purged." if failures else "No crashed run is left.")
    return failures


if __name__ == "__main__":
    sys.exit(1 if sweep() else 0)
