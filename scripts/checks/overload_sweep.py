"""Calls every ATen overload on braid with arguments that are made up from its schema, and compares it with eager.

The calls mix dtypes, Python numbers and autocast, and come again with values that an op may refuse. Braid must give
eager's results, raise at the call where eager does, and not crash. Exits with 1 if an overload fails that is not a
known exception.
"""

import argparse
import contextlib
import fnmatch
import os
import random
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from support import overloads
from support.workers import Workers

# By a pattern of names, why its calls are left out.
KNOWN: dict[str, str] = {}
SECONDS_FOR_AN_OVERLOAD = 1800


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", nargs="+", default=["*"], help="name patterns, such as add.Tensor 'linalg_*'")
    parser.add_argument("--fusible", action="store_true", help="only the overloads that fuse")
    parser.add_argument("--calls", type=int, default=40, help="for each overload")
    parser.add_argument("--slice", type=int, help="only this many overloads, chosen by the seed")
    parser.add_argument("--also", nargs="+", default=[], help="names of overloads to add to the slice")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--codegen", default="interp")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1, help="worker processes")
    return parser.parse_args()


def matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def chosen_names(arguments: argparse.Namespace) -> list[str]:
    names = overloads.fusible_names() if arguments.fusible else overloads.all_names()
    left_out = [pattern for patterns in KNOWN for pattern in patterns.split()]
    names = [name for name in names if matches(name, arguments.ops) and not matches(name, left_out)]
    if arguments.slice is not None:
        names = random.Random(arguments.seed).sample(names, min(arguments.slice, len(names)))
    return list(dict.fromkeys([*names, *arguments.also]))


def main() -> int:
    arguments = parse_arguments()
    names = chosen_names(arguments)
    valid_calls = reached = failed = 0
    with contextlib.closing(Workers(arguments.jobs, SECONDS_FOR_AN_OVERLOAD)) as workers:
        options = arguments.calls, arguments.seed, arguments.codegen
        futures = [workers.submit(overloads.check_overload, name, *options) for name in names]
        for name, future in zip(names, futures, strict=True):
            valid, failures = future.result()
            valid_calls, reached, failed = valid_calls + valid, reached + bool(valid), failed + bool(failures)
            for failure in failures:
                print(f"FAIL {name}: {failure}", flush=True)
    print(f"{len(names)} overloads, {reached} of them with {valid_calls} valid calls; {failed} failed")
    return 1 if failed or not valid_calls else 0


if __name__ == "__main__":
    sys.exit(main())
