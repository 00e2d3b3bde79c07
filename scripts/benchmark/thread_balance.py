"""Show how evenly each step of the real models would load 16 or 64 threads, on any machine.

Braid divides the work for that many threads, and then runs and times the parts one after another. No thread helps
another there, and an ATen call counts as the work of one. The last figure of each model is all its work over the sum of
each step's busiest thread: the speed-up that the division allows, before memory bandwidth and Python take theirs.
"""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import compare
import torch

MODELS = (
    "minilm_embed",
    "bert_base_serve",
    "vit_infer",
    "resnet50_infer",
    "mobilenet_infer",
    "smollm_generate",
    "distilgpt2_finetune",
    "lora_finetune",
)
# Enough for every plan to be made, and every weight to be packed.
WARM_UP_ROUNDS, STEPS_IN_A_ROUND = 3, 4
REHEARSALS = 3


@dataclass
class Work:
    runs: int = 0
    seconds: float = 0
    seconds_of_busiest: float = 0


def rehearse(step: Callable[[int], float], threads: int) -> dict[str, Work]:
    """By name of step. Each run of a step counts with its best time, since other work disturbs the rest."""
    rehearsals = []
    for _ in range(REHEARSALS):
        torch.ops.braid._start_rehearsal(threads)
        step(0)
        rehearsals.append(list(zip(*torch.ops.braid._finish_rehearsal(), strict=True)))
    same_steps = [steps for steps in rehearsals if len(steps) == len(rehearsals[-1])]
    by_name: dict[str, Work] = defaultdict(Work)
    for runs in zip(*same_steps, strict=True):
        name, seconds, seconds_of_busiest = min(runs, key=lambda run: run[2])
        work = by_name[name]
        work.runs += 1
        work.seconds += seconds
        work.seconds_of_busiest += seconds_of_busiest
    return by_name


def report(model: str, threads: int, by_name: dict[str, Work], most_steps: int) -> None:
    total = sum(work.seconds for work in by_name.values())
    busiest = sum(work.seconds_of_busiest for work in by_name.values())
    print(f"{model}, {threads} threads: {total * 1e3:.1f} ms of work, {total / busiest:.1f}x the busiest threads'")
    worst_first = sorted(by_name.items(), key=lambda item: item[1].seconds / threads - item[1].seconds_of_busiest)
    for name, work in worst_first[:most_steps]:
        against_mean = work.seconds_of_busiest * threads / work.seconds
        print(f"  {work.seconds_of_busiest * 1e3:7.3f} ms  {against_mean:5.1f}x the mean  {work.runs:4} runs  {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=MODELS)
    parser.add_argument("--threads", type=int, nargs="+", default=[16, 64])
    parser.add_argument("--steps", type=int, default=1000, help="list only so many, the least even first")
    arguments = parser.parse_args()
    cores = torch.get_num_threads()
    for model in arguments.workloads:
        torch.set_num_threads(cores)
        step = compare.build(model, "braid", "cpu")
        for _ in range(WARM_UP_ROUNDS):
            for _ in range(STEPS_IN_A_ROUND):
                step(0)
            torch.ops.braid._wait_for_compiles()
        torch.set_num_threads(1)
        for threads in arguments.threads:
            report(model, threads, rehearse(step, threads), arguments.steps)


if __name__ == "__main__":
    main()
