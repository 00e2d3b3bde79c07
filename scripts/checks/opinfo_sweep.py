"""Runs PyTorch's OpInfo and ModuleInfo databases on "braid" against eager.

Compares values, dtypes, shapes and strides of each op's plain, in-place and out= forms and of its first and second
gradients, and the exceptions for its error inputs. Every sample runs twice, on pending inputs. BRAID_CODEGEN chooses
the codegen; the default is interp on the CPU target. Exits with 1 if an entry fails that is not a known exception.
"""

import argparse
import contextlib
import fnmatch
import os
import random
import sys
import time
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from support import null_cuda, opinfo
from support.device import TARGET
from support.workers import WorkerDied, Workers

DTYPES = ["float32", "float64", "bfloat16", "float16", "int64", "bool", "complex64"]

# Patterns for a name and a dtype. These count as failures in the table, but do not fail the run.
KNOWN_EXCEPTIONS = {
    "linalg.householder_product float[36]?": "one ill-conditioned second gradient magnifies the order of a fused sum",
    "fmod bfloat16": "eager's bfloat16 vector loop gives NaN where the quotient overflows; Braid gives the remainder",
    "remainder bfloat16": "as for fmod",
    "nn.functional.linear_cross_entropy.chunked* *float16": "PyTorch picks its accumulator by the device's name",
    "jiterator_*": "PyTorch's jiterator accepts CUDA tensors only",
}
if TARGET == "cuda":
    KNOWN_EXCEPTIONS |= {
        "fft.* float16": 'ATen takes float16 transforms only on a device named "cuda"',
        "masked_fill float32": "a mask on another device raises eager's error in other words",
        "nn.functional.scaled_dot_product_attention *": "the CPU is the reference for gradients, and has second ones",
    }
if null_cuda.IS_LOADED:
    STEERED_BY_VALUES = (
        "index_fill *",
        "matrix_exp *",
        "mode *",
        "normal *",
        "prod *",
        "repeat_interleave *",
        "linalg.eig *",
        "linalg.eigvals *",
    )
    KNOWN_EXCEPTIONS |= dict.fromkeys(STEERED_BY_VALUES, "it branches on values, which the double does not compute")
    KNOWN_EXCEPTIONS["sparse.*"] = "it calls cuSPARSE, which the double lacks"
    KNOWN_EXCEPTIONS["nn.functional.interpolate.*"] = "an archive computes the output's size on the device"


@dataclass
class Outcome:
    name: str
    dtype: str
    checks: int
    failure: str | None
    crashed: bool = False

    def known_reason(self) -> str | None:
        label = f"{self.name} {self.dtype}"
        reasons = (reason for pattern, reason in KNOWN_EXCEPTIONS.items() if fnmatch.fnmatchcase(label, pattern))
        return None if self.crashed else next(reasons, None)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", nargs="+", default=["*"], help="name patterns, such as add 'linalg.*' 'module.*'")
    parser.add_argument("--dtypes", nargs="+", default=DTYPES, choices=DTYPES)
    parser.add_argument("--samples", type=int, help="at most this many samples of each entry (default: all)")
    parser.add_argument("--channels-last", action="store_true", help="give images and volumes that layout")
    parser.add_argument("--slice", type=int, help="only this many pairs of entry and dtype, chosen by the seed")
    parser.add_argument("--seed", type=int, default=0, help="decides the inputs, the samples and the slice")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1, help="worker processes")
    parser.add_argument("--timeout", type=float, default=300, help="seconds allowed for one entry in one dtype")
    return parser.parse_args()


def sweep(workers: Workers, arguments: argparse.Namespace) -> list[Outcome]:
    names = workers.submit(opinfo.entry_names).result()
    names = [name for name in names if any(fnmatch.fnmatchcase(name, pattern) for pattern in arguments.ops)]
    jobs = [(name, dtype) for dtype in arguments.dtypes for name in names]
    if arguments.slice is not None:
        jobs = random.Random(arguments.seed).sample(jobs, min(arguments.slice, len(jobs)))
    options = (arguments.samples, arguments.seed, arguments.channels_last)
    futures = [workers.submit(opinfo.check_entry, *job, *options) for job in jobs]
    outcomes = []
    for (name, dtype), future in zip(jobs, futures, strict=True):
        try:
            outcome = Outcome(name, dtype, *future.result())
        except WorkerDied as death:
            outcome = Outcome(name, dtype, 1, str(death), crashed=True)
        except Exception as error:
            outcome = Outcome(name, dtype, 1, f"making its samples raised {opinfo.describe(error)}")
        if outcome.failure:
            reason = outcome.known_reason()
            print(f"{'known' if reason else 'FAIL '} {name} {dtype}: {reason or outcome.failure}", flush=True)
        if outcome.checks:
            outcomes.append(outcome)
    return outcomes


def print_table(outcomes: list[Outcome]) -> None:
    print("\n| database | dtype | eager runs | pass | share | crashes | stride mismatches | checks |")
    print("|---|---|---|---|---|---|---|---|")
    for database, modules in (("OpInfo", False), ("ModuleInfo", True)):
        for dtype in DTYPES:
            rows = [row for row in outcomes if row.dtype == dtype and row.name.startswith("module.") == modules]
            if not rows:
                continue
            passed = sum(row.failure is None for row in rows)
            crashes = sum(row.crashed for row in rows)
            strides = sum(": strides (" in (row.failure or "") for row in rows)
            checks = sum(row.checks for row in rows)
            cells = (database, dtype, len(rows), passed, f"{passed / len(rows):.2%}", crashes, strides, checks)
            print(f"| {' | '.join(map(str, cells))} |")


def main() -> int:
    arguments = parse_arguments()
    if arguments.jobs > 1:
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    if arguments.channels_last and TARGET == "cpu":
        KNOWN_EXCEPTIONS["module.nn.GroupNorm *"] = "autograd keeps its gradient channels-last only for CPU tensors"
    started = time.monotonic()
    with contextlib.closing(Workers(arguments.jobs, arguments.timeout)) as workers:
        outcomes = sweep(workers, arguments)
    if not outcomes:
        print("No entry that eager runs matches these filters.", file=sys.stderr)
        return 1
    print_table(outcomes)
    failures = sum(outcome.failure is not None and not outcome.known_reason() for outcome in outcomes)
    print(f"\n{failures} unexpected failures in {time.monotonic() - started:.0f} s")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
