"""Draw the speed-ups in the --json file of compare.py as a chart."""

from __future__ import annotations

import argparse
import json
import statistics
from pathlib import Path

import matplotlib.pyplot as plt

COLORS = {
    "braid": "#0b6bcb",
    "braid-no-cxx": "#5aa9a0",
    "braid-compile": "#7db9f0",
    "compile": "#f0b27a",
    "compile-tuned": "#d9730d",
    "jax": "#8e6bbf",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path, help="its suffix chooses the format")
    parser.add_argument("--scale", choices=["linear", "log"], default="linear")
    options = parser.parse_args()
    table = json.loads(options.results.read_text())
    backends = [b for b in COLORS if all("step" in row.get(b, {}) for row in table.values())]
    if not backends:
        parser.error(f"no backend in {options.results} ran every workload")

    figure, axes = plt.subplots(figsize=(7.5, 1 + 0.16 * (len(table) + 1) * (len(backends) + 1)), layout="constrained")
    height = 1 / (len(backends) + 0.7)
    for place, backend in enumerate(backends):
        speeds = [row["eager"]["step"] / row[backend]["step"] for row in table.values()]
        speeds.insert(0, statistics.geometric_mean(speeds))
        rows = [k + (place - (len(backends) - 1) / 2) * height for k in range(len(speeds))]
        bars = axes.barh(rows, speeds, height, color=COLORS[backend], label=backend)
        axes.bar_label(bars, fmt="%.2f", fontsize=7, padding=2)
    axes.set_yticks(range(len(table) + 1), ["geometric mean", *table])
    axes.set(ylim=(len(table) + 0.6, -0.6), xscale=options.scale, xlabel="speed, as a multiple of eager's")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(options.picture, dpi=110)


if __name__ == "__main__":
    main()
