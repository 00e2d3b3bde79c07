"""Runs random programs on hostile values, with gradients and changing numbers, against an exact reference.

Program n comes from seed n. With BRAID_COMPILE=background, each is repeated until its plan has taken over.
"""

import argparse
import faulthandler
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from support.device import CODEGENS, TARGET, stats, use_codegen
from support.hostile_programs import failures_of, hostile_program


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="programs to run (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="the first program's seed")
    parser.add_argument("--codegen", choices=CODEGENS, default=TARGET)
    parser.add_argument("--batch", type=int, default=10, help="programs in one graph (default: %(default)s)")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    if TARGET != "cpu":
        sys.exit("The reference is eager on the host, so this needs BRAID_TARGET=cpu.")
    faulthandler.enable()
    use_codegen(arguments.codegen)
    seeds, failed, started = range(arguments.seed, arguments.seed + arguments.count), 0, time.monotonic()
    for first in range(0, len(seeds), arguments.batch):
        programs = [hostile_program(seed) for seed in seeds[first : first + arguments.batch]]
        for seed, report in failures_of(programs).items():
            failed += 1
            print(f"# Seed {seed} fails under {arguments.codegen}.\n{report}\n", flush=True)
    totals = stats()
    fused, unplanned = totals["ops_fused"], totals.get("graphs_failed", 0)
    print(
        f"# {len(seeds)} programs in {time.monotonic() - started:.0f} s, {failed} failed; "
        f"{fused} ops ran fused and {totals['ops_builtin']} as builtins; {unplanned} graphs could not be planned"
    )
    return 1 if failed or unplanned or not fused else 0


if __name__ == "__main__":
    sys.exit(main())
