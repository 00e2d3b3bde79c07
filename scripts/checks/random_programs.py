"""Runs random programs of views, writes, casts and reductions on "braid" and compares every live tensor with eager.

Program n comes from seed n, so `--seed n --count 1` repeats it. A failing program is shrunk and printed as a script.
"""

import argparse
import contextlib
import faulthandler
import itertools
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from support.device import CODEGENS, DEFAULT_CODEGEN, STREAMING_CODEGENS, on_a_gpu, stats, use_codegen
from support.programs import failure_report, program_difference
from support.random_programs import LARGE, SMALL, random_program
from support.wide_programs import wide_program

SECONDS_BETWEEN_REPORTS = 30


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--count", type=int, default=1000, help="programs to run (default: %(default)s)")
    length.add_argument("--seconds", type=float, help="run for this long instead")
    parser.add_argument("--codegen", choices=CODEGENS + STREAMING_CODEGENS, default=DEFAULT_CODEGEN)
    parser.add_argument("--replay", action="store_true", help="repeat each as CUDA graphs, on a stand-in if need be")
    parser.add_argument("--large", action="store_true", help="use sizes that reach vectors, tiles and split reductions")
    parser.add_argument("--wide", action="store_true", help="programs that stream, for a codegen in blocks")
    parser.add_argument("--seed", type=int, default=0, help="the first program's seed")
    parser.add_argument("--max-failures", type=int, default=1, help="stop after this many failing programs")
    parser.add_argument("--verbose", action="store_true", help="print each seed before it runs, to find a crash")
    return parser.parse_args()


def summary(programs: int, failures: int, seconds: float) -> str:
    totals = stats()
    fused, builtin = totals.get("ops_fused", 0), totals.get("ops_builtin", 0)
    replays = totals.get("cuda_graphs_replayed", 0)
    share = f"{fused / (fused + builtin):.1%} of {fused + builtin} ops ran fused" if fused else "no op ran fused"
    streamed = totals.get("blocks_streamed", 0)
    graphs = (
        f"{streamed} blocks streamed; {replays} graphs replayed, {totals.get('graphs_failed', 0)} could not be planned"
    )
    return f"# {programs} programs in {seconds:.0f} s, {failures} failed; {share}; {graphs}"


def run(arguments: argparse.Namespace) -> int:
    programs = failures = 0
    started = reported = time.monotonic()
    for seed in itertools.count(arguments.seed):
        now = time.monotonic()
        finished = programs >= arguments.count if arguments.seconds is None else now - started >= arguments.seconds
        if finished or failures >= arguments.max_failures:
            break
        if now - reported > SECONDS_BETWEEN_REPORTS:
            print(summary(programs, failures, now - started), flush=True)
            reported = now
        if arguments.verbose:
            print(f"# seed {seed}", flush=True)
        program = wide_program(seed) if arguments.wide else random_program(seed, LARGE if arguments.large else SMALL)
        if arguments.replay:
            program = program.until_replayed()
        programs += 1
        if difference := program_difference(program):
            failures += 1
            print(f"# Seed {seed} fails under {arguments.codegen}.", flush=True)
            print(failure_report(program, difference, arguments.codegen), flush=True)
    print(summary(programs, failures, time.monotonic() - started))
    return 1 if failures or stats().get("graphs_failed") else 0


def main() -> int:
    arguments = parse_arguments()
    faulthandler.enable()
    use_codegen(arguments.codegen)
    with on_a_gpu(arguments.codegen) if arguments.replay else contextlib.nullcontext():
        return run(arguments)


if __name__ == "__main__":
    sys.exit(main())
