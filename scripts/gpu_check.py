"""Builds, measures and tests Braid on a GPU, in stages. Other arguments go to the benchmark, as in --backends compile.

No stage stops another. Each writes its log as it goes, and has a time limit, to which the time that earlier stages left
is added. The limits of the default stages add up to under ten minutes on 16 cores, and are longer on fewer.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
CORES = len(os.sched_getaffinity(0))
CORES_OF_THE_LIMITS = 16
# Each has a CUDA context of its own, and they take turns on the GPU.
MOST_TEST_PROCESSES = 12
DEFAULT_STAGES = ("build", "speed", "doctor", "demo", "tests", "real")
REAL_WORKLOADS = ("gpt2_dropout", "resnet_infer", "gpt2_lengths", "llama_generate")


@dataclass(frozen=True)
class Stage:
    purpose: str
    command: str
    seconds: float
    # Whether its output goes to the terminal as well as to its log.
    is_shown: bool = False


def all_stages(logs: Path, benchmark_arguments: list[str]) -> dict[str, Stage]:
    python = shlex.quote(sys.executable)
    pytest = f"{python} -m pytest -v -p no:cacheprovider"
    in_parallel = f"-n {min(CORES, MOST_TEST_PROCESSES)}" if importlib.util.find_spec("xdist") else ""
    benchmark = ["--target", "cuda", "--warm-together", "--warmup", "2", "--round", "0.2", "--backends", "braid"]
    compare = f"{python} scripts/benchmark/compare.py"
    has_other_backends = any(argument.startswith("--backends") for argument in benchmark_arguments)
    # Without the allocator's cache every tensor is an allocation, so an access past its end is seen. Nothing can be
    # captured then.
    sanitizer = "PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 --kernel-name kns=braid_"
    kernel_tests = "tests/lowering/codegen/test_cuda_lowering.py tests/lowering/tensorexpr/test_reductions.py"
    kernel_tests += " tests/lowering/tensorexpr/test_movement.py"
    kernel_tests += " tests/lowering/test_generated_programs.py -k 'not replayed'"
    return {
        "build": Stage("the library alone", "BRAID_BUILD_TESTS=OFF scripts/build braid", 120),
        "speed": Stage(
            "the twelve workloads beside eager",
            f"{compare} {shlex.join([*benchmark, '--json', str(logs / 'speed.json'), *benchmark_arguments])}",
            3600 if has_other_backends else 170,  # torch.compile takes minutes on each
            is_shown=True,
        ),
        "doctor": Stage("each CUDA mechanism", f"{python} -m torch_braid doctor", 45, is_shown=True),
        "demo": Stage(
            "the demo on a small model, beside eager", f"BRAID_COMPILE=sync {python} scripts/demo.py --offline", 35
        ),
        "tests": Stage("the Python tests", f"{pytest} {in_parallel}", 120),
        "real": Stage(
            "programs with dropout, changing lengths and the default image layout, beside eager",
            f"{compare} {shlex.join([*benchmark, '--json', str(logs / 'real.json'), *REAL_WORKLOADS])}",
            90,
            is_shown=True,
        ),
        "checked": Stage("the workloads under BRAID_CHECK", f"{python} scripts/checks/check_workloads.py", 300),
        "random": Stage(
            "large random programs", f"{python} scripts/checks/random_programs.py --large --seconds 120", 180
        ),
        "sanitizer": Stage("compute-sanitizer on generated kernels", f"{sanitizer} {pytest} {kernel_tests}", 500),
        "opinfo": Stage(
            "OpInfo; needs expecttest", f"{python} scripts/checks/opinfo_sweep.py --samples 4 --jobs 8", 580
        ),
        "microbenchmarks": Stage(
            "kernels beside a plain copy; needs GoogleTest and Google Benchmark",
            "scripts/build microbenchmarks && build/microbenchmarks",
            240,
            is_shown=True,
        ),
    }


def run_stage(stage: Stage, log: Path, seconds: float) -> str:
    """Returns "passed", or what happened instead. Whatever the stage has started ends with it."""
    environment = {**os.environ, "BRAID_TARGET": "cuda", "PYTHONUNBUFFERED": "1"}
    with log.open("w") as output, log.open(errors="replace") as written:
        process = subprocess.Popen(
            stage.command,
            shell=True,
            cwd=REPOSITORY,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        has_ended = threading.Event()

        def show() -> None:
            while stage.is_shown:
                is_last_look = has_ended.wait(0.2)
                print(written.read(), end="", flush=True)
                if is_last_look:
                    return

        shower = threading.Thread(target=show)
        shower.start()
        try:
            status = process.wait(seconds)
            return "passed" if status == 0 else f"FAILED with status {status}"
        except subprocess.TimeoutExpired:
            return "FAILED: stopped at its limit"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            has_ended.set()
            shower.join()


def run_stages(stages: dict[str, Stage], logs: Path, patience: float) -> bool:
    logs.mkdir(parents=True, exist_ok=True)
    summary, outcomes, deadline = "", [], time.monotonic()
    for name, stage in stages.items():
        started = time.monotonic()
        deadline = max(deadline, started) + stage.seconds * patience
        print(f"== {name}: {stage.purpose}, for at most {deadline - started:.0f} s", flush=True)
        outcomes.append(run_stage(stage, logs / f"{name}.log", deadline - started))
        line = f"{name:16}{time.monotonic() - started:5.0f} s  {outcomes[-1]}"
        print(line, flush=True)
        summary += f"{line}\n"
        (logs / "summary.txt").write_text(summary)
    print(f"\n{summary}The logs are in {logs}")
    return all(outcome == "passed" for outcome in outcomes)


def main() -> int:
    listing = "\n".join(f"  {name:17}{stage.purpose}" for name, stage in all_stages(Path(), []).items())
    parser = argparse.ArgumentParser(
        prog="scripts/gpu_check",
        description=__doc__,
        epilog=f"stages:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--stages", default=",".join(DEFAULT_STAGES), help="a list, or all (default: %(default)s)")
    parser.add_argument("--logs", type=Path, default="build/gpu-check", help="their folder (default: %(default)s)")
    parser.add_argument(
        "--patience",
        type=float,
        default=max(1, CORES_OF_THE_LIMITS / CORES),
        help="what the time limits are multiplied by (default here: %(default)g)",
    )
    arguments, benchmark_arguments = parser.parse_known_args()
    logs = arguments.logs.absolute()
    stages = all_stages(logs, benchmark_arguments)
    names = list(stages) if arguments.stages == "all" else arguments.stages.split(",")
    if unknown := [name for name in names if name not in stages]:
        parser.error(f"there is no stage {unknown[0]!r}; the stages are {', '.join(stages)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running stage is ended too
    return 0 if run_stages({name: stages[name] for name in names}, logs, arguments.patience) else 1


if __name__ == "__main__":
    sys.exit(main())
