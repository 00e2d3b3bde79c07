"""Tries each op of PyTorch's OpInfo database as the first call of its kind, and compares it with eager.

Braid forgets what it has learned before each sample, which then comes from Python, from a TorchScript archive, and
under torch.jit.trace. Exits with 1 if an op fails that is not a known exception of opinfo_sweep.py.
"""

import argparse
import contextlib
import fnmatch
import os
import random
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from opinfo_sweep import DTYPES, Outcome
from support import first_calls, opinfo
from support.workers import WorkerDied, Workers


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", nargs="+", default=["*"], help="name patterns, such as add 'linalg.*'")
    parser.add_argument("--dtype", default="float32", choices=DTYPES)
    parser.add_argument("--samples", type=int, default=2, help="at most this many samples of each op")
    parser.add_argument("--slice", type=int, help="only this many ops, chosen by the seed")
    parser.add_argument("--also", nargs="+", default=[], help="names of ops to add to the slice")
    parser.add_argument("--seed", type=int, default=0, help="decides the inputs, the samples and the slice")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1, help="worker processes")
    parser.add_argument("--timeout", type=float, default=300, help="seconds allowed for one op")
    return parser.parse_args()


def chosen_names(workers: Workers, arguments: argparse.Namespace) -> list[str]:
    names = [name for name in workers.submit(opinfo.entry_names).result() if not name.startswith("module.")]
    names = [name for name in names if any(fnmatch.fnmatchcase(name, pattern) for pattern in arguments.ops)]
    if arguments.slice is not None:
        names = random.Random(arguments.seed).sample(names, min(arguments.slice, len(names)))
    return list(dict.fromkeys([*names, *arguments.also]))


def main() -> int:
    arguments = parse_arguments()
    if arguments.jobs > 1:
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    checks: Counter[str] = Counter()
    failures = 0
    with contextlib.closing(Workers(arguments.jobs, arguments.timeout)) as workers:
        names = chosen_names(workers, arguments)
        options = (arguments.dtype, arguments.samples, arguments.seed)
        futures = [workers.submit(first_calls.check_entry, name, *options) for name in names]
        for name, future in zip(names, futures, strict=True):
            try:
                outcomes = {way: Outcome(name, arguments.dtype, *found) for way, found in future.result().items()}
            except WorkerDied as death:
                outcomes = {"some way": Outcome(name, arguments.dtype, 0, str(death), crashed=True)}
            for way, outcome in outcomes.items():
                checks[way] += outcome.checks
                if outcome.failure:
                    reason = outcome.known_reason()
                    failures += reason is None
                    print(f"{'known' if reason else 'FAIL '} {name}, {way}: {reason or outcome.failure}", flush=True)
    counts = ", ".join(f"{checks[way]} from {way}" for way in first_calls.WAYS)
    print(f"{len(names)} ops; checks: {counts}; {failures} unexpected failures")
    return 1 if failures or not checks.total() else 0


if __name__ == "__main__":
    sys.exit(main())
