"""Measure the table of figures in docs/guide/performance.md, rewrite it there, and redraw its chart.

The whole takes about 20 minutes on two cores, and needs the machine to itself. Each row is saved as soon as it is
measured. With names of groups or programs, only those are measured again, and the other saved rows stay.
"""

from __future__ import annotations

import argparse
import functools
import importlib.metadata
import importlib.util
import json
import multiprocessing
import os
import platform
import re
import shutil
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import chart
import compare
import llama_bench
import time_jobs
import torch
from compare import Result
from figure_groups import GROUPS, Group
from figure_table import LOSS_MARK, PEER_NAMES, Row, Section, mean_speed, table, with_figures

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parents[1]
JOB_RUNS = 3  # of each job on each backend; the median counts
PEER_NEEDS = {  # Python packages, and programs on PATH
    "onnxruntime": (["onnxruntime", "onnx"], []),
    "openvino": (["openvino", "onnx"], []),
    "jax": (["jax"], []),
    "llama.cpp": (["gguf"], ["llama-bench", "llama-quantize"]),
}


def missing_peers() -> set[str]:
    """Also says how to get them."""
    missing = set()
    for peer, (packages, programs) in PEER_NEEDS.items():
        cures = [f"pip install {package}" for package in packages if not importlib.util.find_spec(package)]
        if not all(map(shutil.which, programs)):
            cures.append(f"put {' and '.join(programs)} on PATH (conda-forge has llama.cpp; your own build is faster)")
        if cures:
            print(f"{PEER_NAMES[peer]} is missing and will be left out. To add it: {'; '.join(cures)}.")
            missing.add(peer)
    return missing


def this_machine() -> dict[str, Any]:
    name = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {
        "processor": name[1] if name else platform.machine(),
        "cores": torch.get_num_threads(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "torch": torch.__version__.partition("+")[0],
    }


def fork_server() -> Any:
    # The server is given this process's environment, but not its sys.path.
    os.environ["PYTHONPATH"] = os.pathsep.join([str(HERE), *filter(None, [os.environ.get("PYTHONPATH")])])
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # its advice would bury the rows as they are printed
    multiprocessing.set_forkserver_preload(["preloaded"])
    return multiprocessing.get_context("forkserver")


def measure_job(name: str) -> dict[str, Result]:
    results: dict[str, Result] = {"eager": {}, "braid": {}}
    for _ in range(JOB_RUNS):
        for backend, run in {"eager": "eager", "braid": "first"}.items():
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
                try:
                    reply = time_jobs.measure(name, run, "cpu", caches)
                    compare.add_round(results[backend], {"round": reply["seconds"], "values": reply["values"]})
                except Exception as error:
                    results[backend].update(compare.failure(error))
        compare.reject_wrong(results, time_jobs.TOLERANCE)
    return results


def measure_program(name: str, group: Group, left_out: set[str], context: Any, folder: Path) -> dict[str, Result]:
    if group.method is None:
        return measure_job(name)
    backends, outsiders = ["eager", *(backend for backend in group.backends if backend not in left_out)], {}
    if "llama.cpp" in backends:
        backends.remove("llama.cpp")
        outsiders["llama.cpp"] = functools.partial(llama_bench.time_round, name, folder)
    results = compare.measure(name, backends, group.method, context, outsiders)
    for peer in results.keys() & PEER_NEEDS.keys() - outsiders.keys():
        results[peer]["version"] = importlib.metadata.version(peer)
    return results


def progress(row: Row) -> str:
    def outcome(backend: str) -> str:
        return row.results[backend].get("error") or f"{row.speed(backend):.2f}x"

    return f"{row.program:21}" + "  ".join(f"{b} {outcome(b)}" for b in row.results if b != "eager" or not row.speed(b))


def measure(names: list[str], path: Path) -> None:
    saved = json.loads(path.read_text()) if names and path.exists() else {"machine": this_machine(), "rows": {}}
    if saved["machine"] != this_machine():
        raise SystemExit(f"{path} is from another machine or torch: {saved['machine']}. Measure the whole table.")
    path.parent.mkdir(parents=True, exist_ok=True)
    queue = [
        (program, group)
        for key, group in GROUPS.items()
        for program in group.programs
        if not names or key in names or program in names
    ]
    missing, context = missing_peers(), fork_server()
    for program, group in queue:
        start = time.monotonic()
        results = saved["rows"][program] = measure_program(program, group, missing, context, path.parent)
        path.with_suffix(".partial").write_text(json.dumps(saved, indent=1))
        path.with_suffix(".partial").replace(path)
        print(f"{time.monotonic() - start:4.0f} s  {progress(Row(program, '', results))}", flush=True)


def memory_growth(result: Result) -> float:
    """In MiB: the peak of the process, less what it had after its imports."""
    return result["peak_mib"] - result["start_mib"]


def row_of(program: str, group: Group, results: dict[str, Result]) -> Row:
    units = group.units_in_a_step
    results = {backend: r | {"step": r["step"] / units} if "step" in r else r for backend, r in results.items()}
    row = Row(program, group.programs[program], results)
    if group.method and group.method.return_memory and row.speed("braid"):
        peaks = f"peak {memory_growth(results['braid']):,.0f} MiB, eager's {memory_growth(results['eager']):,.0f}"
        return Row(program, f"{row.description}; {peaks}", results)
    return row


def sections_of(rows: dict[str, dict[str, Result]]) -> list[Section]:
    sections = [
        Section(group.title, [row_of(program, group, rows[program]) for program in group.programs if program in rows])
        for group in GROUPS.values()
    ]
    return [section for section in sections if section.rows]


def caption(saved: dict[str, Any], processor: str | None) -> str:
    machine = saved["machine"]
    versions = {"torch": machine["torch"]}
    for results in saved["rows"].values():
        versions.update({PEER_NAMES[peer]: r["version"] for peer, r in results.items() if "version" in r})
    return (
        f"Measured on {machine['cores']} cores of an {processor or machine['processor']} with"
        f" {machine['instructions']}, using {', '.join(f'{name} {version}' for name, version in versions.items())}.\n"
        f"The last three columns are speed as a multiple of eager's. {LOSS_MARK} marks where Braid loses, and what"
        ' beats it is in bold. Brackets after Braid\'s decoding speed give it with `CompileConfig(backend="braid")`.'
    )


def print_summary(section: Section, cold_steps: int) -> None:
    """What the table has no room for: the cost of the first steps, and means over the same programs."""
    for backend in ("braid", "compile", "braid-compile"):
        rows = section.rows_with("braid", backend)
        if not rows:
            continue
        seconds = [row.results[backend]["cold"] for row in rows]
        ratios = [row.results[backend]["cold"] / row.results["eager"]["cold"] for row in rows]
        print(
            f"{section.title}, {backend}, {len(rows)} programs: the first {cold_steps} steps take"
            f" {statistics.geometric_mean(ratios):.2f}x eager's time ({min(ratios):.2f} to {max(ratios):.2f}),"
            f" or {min(seconds):.1f} to {max(seconds):.1f} s. Steady speed is {mean_speed(rows, backend):.2f}x"
            + (
                ""
                if backend == "braid"
                else f", where Braid's on the same programs is {mean_speed(rows, 'braid'):.2f}x"
            )
        )


def publish(path: Path, page: Path, processor: str | None) -> None:
    saved = json.loads(path.read_text())
    sections = sections_of(saved["rows"])
    figures = f"{caption(saved, processor)}\n\n{table(sections)}\n"
    print(f"\n{figures}")
    methods = {group.title: group.method for group in GROUPS.values()}
    for section in sections:
        if method := methods[section.title]:
            print_summary(section, method.cold_steps)
    chart.draw(sections, page.with_name("speed.png"))
    try:
        page.write_text(with_figures(page.read_text(), figures))
    except ValueError as error:
        raise SystemExit(f"{page} was not rewritten: {error}. Add them, and run this with --redraw.") from None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"programs, or groups: {', '.join(GROUPS)}")
    parser.add_argument("--redraw", action="store_true", help="measure nothing, and use the saved rows")
    parser.add_argument("--processor", help="its name for the page, where a virtual machine hides it")
    parser.add_argument("--results", type=Path, default=REPOSITORY / "build/figures/results.json")
    parser.add_argument("--page", type=Path, default=REPOSITORY / "docs/guide/performance.md")
    args = parser.parse_args()
    if unknown := set(args.names).difference(GROUPS, *(group.programs for group in GROUPS.values())):
        parser.error(f"no group or program is called {', '.join(sorted(unknown))}")
    if args.redraw and not args.results.exists():
        parser.error(f"there is nothing to redraw, because {args.results} does not exist")
    if not args.redraw:
        measure(args.names, args.results)
    publish(args.results, args.page, args.processor)


if __name__ == "__main__":
    main()
