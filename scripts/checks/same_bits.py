"""Runs random programs on the CPU target op by op, interpreted and compiled, and compares their bits.

Case n of a kind comes from seed n, so `--kind networks --seed n --count 1` repeats it.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))
os.environ.update(BRAID_TARGET="cpu", BRAID_COMPILE="background")
# Each kind must show that it compiled kernels, which it would not with a warm cache.
os.environ["BRAID_CACHE_DIR"] = (empty_cache := tempfile.TemporaryDirectory()).name

from support.same_bits import KINDS, failures_among


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", choices=KINDS, action="append", help="default: all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=100, help="of each kind (default: %(default)s)")
    arguments = parser.parse_args()
    kinds, failures = arguments.kind or KINDS, 0
    for kind in kinds:
        for failure in failures_among(kind, range(arguments.seed, arguments.seed + arguments.count)):
            failures += 1
            print(failure, flush=True)
    print(f"{len(kinds) * arguments.count} cases, {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
