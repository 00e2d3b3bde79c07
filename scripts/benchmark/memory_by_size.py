"""Chart the peak memory of the programs in wide_workloads.py as their intermediates grow, on the CPU.

Each point is a fresh process with empty compile caches, and its first steps count.
"""

from __future__ import annotations

import argparse
import math
import multiprocessing
import os
import resource
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import compare

PROGRAMS = (
    "attention_infer",
    "attention_train",
    "nearest_neighbours",
    "kernel_fit",
    "vocabulary_loss",
    "message_passing",
)
GROWTHS = (0.3, 1, 3, 10)
COLORS = {"eager": "#7f7f7f", "braid": "#0b6bcb"}
STEPS = 4  # an optimizer's first step makes other graphs than the rest


class Point(NamedTuple):
    growth: float
    peak_mib: float
    fastest_step_seconds: float
    first_result: float


def measure(program: str, backend: str, growth: float) -> Point | None:
    """None if it does not fit."""
    resource.setrlimit(resource.RLIMIT_DATA, (compare.MEMORY_LIMIT, compare.MEMORY_LIMIT))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        os.environ.update(BRAID_TARGET="cpu", BRAID_CACHE_DIR=cache)
        run = compare.build(program, backend, "cpu", growth)
        results, seconds = [], []
        try:
            for step in range(STEPS):
                start = time.perf_counter()
                results.append(run(step))
                seconds.append(time.perf_counter() - start)
        except RuntimeError as error:
            if "can't allocate memory" not in str(error):
                raise
            return None
    return Point(growth, compare.peak_mib("cpu"), min(seconds), results[0])


def draw(curves: dict[tuple[str, str], list[Point]], picture: Path) -> None:
    import matplotlib.pyplot as plt  # here, so that it is not in the measured processes

    figure, grid = plt.subplots(2, 3, figsize=(7.5, 4.4), sharex=True, sharey=True, layout="constrained")
    for program, axes in zip(PROGRAMS, grid.flat, strict=True):
        for backend, color in COLORS.items():
            points = curves[program, backend]
            axes.plot([p.growth for p in points], [p.peak_mib / 1024 for p in points], "o-", color=color, label=backend)
        axes.set(title=program, ylim=(0, compare.MEMORY_LIMIT / 2**30), xticks=GROWTHS[1:])
        axes.spines[["top", "right"]].set_visible(False)
    grid.flat[0].legend(frameon=False)
    figure.supxlabel("size of the intermediates, as a multiple of the benchmark's")
    figure.supylabel("peak memory, GiB")
    figure.savefig(picture, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path, help="its suffix chooses the format")
    picture = parser.parse_args().picture
    curves: dict[tuple[str, str], list[Point]] = defaultdict(list)
    for program in PROGRAMS:
        for growth in GROWTHS:
            results = []
            for backend in COLORS:
                with multiprocessing.get_context("spawn").Pool(1) as process:
                    point = process.apply(measure, (program, backend, growth))
                figures = "does not fit"
                if point:
                    figures = f"peak {point.peak_mib:6.0f} MiB  step {point.fastest_step_seconds * 1e3:7.0f} ms"
                    curves[program, backend].append(point)
                    results.append(point.first_result)
                print(f"{program:20}{growth:4}x  {backend:7}{figures}", flush=True)
            if not all(math.isclose(result, results[0], rel_tol=compare.TOLERANCE["cpu"]) for result in results):
                raise SystemExit(f"the backends disagree: {results}")
    draw(curves, picture)


if __name__ == "__main__":
    main()
