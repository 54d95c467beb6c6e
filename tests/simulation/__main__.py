"""Runs many seeds, or one with its trace: python -m tests.simulation --help"""

import argparse
import gc
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.simulation import simulate

CHUNK = 100
SHOWN_PER_RULE = 5


def run_chunk(seeds):
    reached, failures = Counter(), []
    gc.freeze()
    gc.disable()  # nearly all of a run lives until its end, so collecting earlier is wasted
    for result in map(simulate, seeds):
        gc.collect()
        reached.update(result.reached.keys())
        if result.broken:
            failures.append((result.broken[0], str(result)))
    return reached, failures


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation")
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("--seed", type=int, help="run this seed and print its trace")
    which.add_argument("--seeds", type=int, metavar="N", help="run N seeds")
    parser.add_argument("--first", type=int, default=0, help="the first of those (default: 0)")
    parser.add_argument("--jobs", type=int, default=1, help="processes to use (default: 1)")
    parser.add_argument("--reached", action="store_true", help="count the seeds in each situation")
    options = parser.parse_args()
    if options.seed is not None:
        result = simulate(options.seed)
        print(result.trace(), result, sep="\n")
        return bool(result.broken)

    seeds = range(options.first, options.first + options.seeds)
    chunks = [seeds[start : start + CHUNK] for start in range(0, len(seeds), CHUNK)]
    reached, broken, started = Counter(), Counter(), time.monotonic()
    with ProcessPoolExecutor(options.jobs) as pool:
        for situations, failures in pool.map(run_chunk, chunks):
            reached += situations
            for rule, report in failures:
                broken[rule] += 1
                if broken[rule] <= SHOWN_PER_RULE:
                    print(report, flush=True)
    for situation, count in sorted(reached.items()) if options.reached else ():
        print(f"{count:8,} {situation}")
    for rule, count in broken.items():
        print(f"{count:,} broke '{rule}'.")
    print(f"{len(seeds):,} seeds, {broken.total():,} failed, {time.monotonic() - started:.0f} s.")
    return bool(broken)


if __name__ == "__main__":
    sys.exit(main())
