"""Fine-tunes distilgpt2 and generates text on "braid", then does the same in eager PyTorch and compares the two.

Each run has a process of its own: once Braid is loaded, backward() on plain CUDA tensors fails.
"""

import argparse
import multiprocessing
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, RandomSampler

REPOSITORY = Path(__file__).resolve().parents[1]
MODEL = "distilbert/distilgpt2"
MODEL_FILES = [
    "config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
    "merges.txt",
]
PROMPT = "The ropemaker of Harrow Quay"
BATCH_SIZE = 2
SEQUENCE_LENGTH = 64
LOADER_WORKERS = 2
LOSS_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Job:
    model_folder: str | None  # None stands for a small model with random weights.
    steps: int
    new_tokens: int


@dataclass
class Run:
    losses: list[float]
    step_seconds: list[float]
    step_counts: list[dict[str, int]]  # How Braid's counters grew in each step.
    tokens: list[int]
    generation_seconds: float
    target: str = ""
    stats: dict[str, int] = field(default_factory=dict)


class ByteTokenizer:
    """Stands in for GPT-2's tokenizer when that cannot be downloaded."""

    def encode(self, text: str) -> list[int]:
        return list(text.encode())

    def decode(self, tokens: list[int]) -> str:
        return bytes(tokens).decode(errors="replace")


def download_model() -> str | None:
    from huggingface_hub import snapshot_download

    print(f"Fetching {MODEL} (350 MB the first time)", flush=True)
    try:
        folder = snapshot_download(MODEL, allow_patterns=MODEL_FILES)
        if not (Path(folder) / "model.safetensors").exists():
            raise FileNotFoundError("the cached copy has no weights")
    except Exception as error:  # The hub client raises its HTTP library's errors as well as its own.
        print(f"Offline, it seems ({type(error).__name__}): using a small GPT-2 with random weights instead.")
        return None
    return str(folder)


def load_model(folder: str | None) -> tuple[Any, Any]:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if folder:
        model = transformers.GPT2LMHeadModel.from_pretrained(folder)
        return model, transformers.AutoTokenizer.from_pretrained(folder)
    torch.manual_seed(0)
    sizes: dict[str, Any] = {"vocab_size": 256, "n_embd": 128, "n_layer": 2, "n_head": 4}
    config = transformers.GPT2Config(bos_token_id=0, eos_token_id=0, **sizes)
    return transformers.GPT2LMHeadModel(config), ByteTokenizer()


def counters(device: str) -> dict[str, int]:
    return dict(torch.get_device_module(device).stats()) if device == "braid" else {}


def fine_tune(model: Any, corpus: torch.Tensor, job: Job, device: str) -> Iterator[tuple[float, float, dict[str, int]]]:
    """Yields each step's loss, seconds and growth of the counters."""
    # Higher rates magnify rounding differences between any two implementations past the tolerance.
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=2e-5 if job.model_folder else 1e-3)
    windows: Any = corpus.unfold(0, SEQUENCE_LENGTH, 1)
    # Braid draws eager's dropout from the same seed. On the CPU eager shares its generator with the host, so the loader
    # has one of its own.
    torch.manual_seed(0)
    shuffler = torch.Generator().manual_seed(0)
    sampler = RandomSampler(windows, replacement=True, num_samples=job.steps * BATCH_SIZE, generator=shuffler)
    loader = DataLoader(
        windows,
        BATCH_SIZE,
        sampler=sampler,
        generator=shuffler,
        num_workers=LOADER_WORKERS,
        multiprocessing_context="fork",
    )
    for step, batch in enumerate(loader, 1):
        started, before = time.perf_counter(), counters(device)
        tokens = batch.to(device)
        loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        value = loss.item()
        seconds = time.perf_counter() - started
        print(f"  step {step:2}/{job.steps}  loss {value:.5f}  {seconds * 1000:6.0f} ms", flush=True)
        yield value, seconds, {name: total - before[name] for name, total in counters(device).items()}


def run_on(device: str, job: Job) -> Run:
    """The whole job. Nothing in it depends on the device."""
    model, tokenizer = load_model(job.model_folder)
    model.to(device)
    corpus = torch.tensor(tokenizer.encode((REPOSITORY / "examples" / "demo_text.txt").read_text(encoding="utf-8")))
    losses, step_seconds, step_counts = map(list, zip(*fine_tune(model, corpus, job, device), strict=True))

    started = time.perf_counter()
    prompt = torch.tensor([tokenizer.encode(PROMPT)], device=device)
    output = model.eval().generate(
        prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=job.new_tokens, do_sample=False
    )
    tokens = output[0].tolist()
    generation_seconds = time.perf_counter() - started
    print(f"  generated: {tokenizer.decode(tokens)!r}", flush=True)
    return Run(losses, step_seconds, step_counts, tokens, generation_seconds)


def run_on_braid(job: Job) -> Run:
    sys.path.append(str(REPOSITORY / "python"))
    import torch_braid  # noqa: F401

    braid = torch.get_device_module("braid")
    print(f'\nOn "braid" (target: {braid.target()})', flush=True)
    run = run_on("braid", job)
    run.target, run.stats = braid.target(), dict(braid.stats())
    return run


def in_new_process(function: Any, *arguments: Any) -> Run:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        run: Run = pool.submit(function, *arguments).result()
    return run


def timings(run: Run) -> dict[str, float]:
    later_steps = sorted(run.step_seconds[len(run.step_seconds) // 2 :])
    return {
        "first step": run.step_seconds[0],
        "later steps (median)": later_steps[len(later_steps) // 2],
        "fine-tuning": sum(run.step_seconds),
        "generation": run.generation_seconds,
    }


def report(braid: Run, eager: Run) -> bool:
    """Prints the comparison and returns whether the runs agree."""
    print(f"\n{'seconds':22}{'braid':>9}{'eager':>9}{'speed-up':>10}")
    for (name, ours), theirs in zip(timings(braid).items(), timings(eager).values(), strict=True):
        print(f"{name:22}{ours:9.3f}{theirs:9.3f}{theirs / ours:9.2f}x")

    gaps = [abs(ours - theirs) / abs(theirs) for ours, theirs in zip(braid.losses, eager.losses, strict=True)]
    losses_agree, tokens_agree = all(gap <= LOSS_TOLERANCE for gap in gaps), braid.tokens == eager.tokens
    verdict = "agree" if losses_agree else "DISAGREE"
    print(f"\nLosses {verdict}: the largest relative difference is {max(gaps):.1e} (allowed: {LOSS_TOLERANCE:.0e}).")
    print(f"Greedy tokens {'are equal' if tokens_agree else 'DIFFER'}.")
    print(
        f"Of {braid.stats['ops_recorded']:,} recorded ops, {braid.stats['ops_fused']:,} ran fused, in "
        f"{braid.stats['kernels_launched']:,} kernel launches, and {braid.stats['ops_builtin']:,} as builtins."
    )
    if braid.target == "cuda":
        last = braid.step_counts[-1]
        print(
            f"The last step ran {last['graphs_run']} graphs, and replayed {last['cuda_graphs_replayed']} CUDA graphs."
        )
    return losses_agree and tokens_agree


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=positive, default=20, help="AdamW steps (default: %(default)s)")
    parser.add_argument("--tokens", type=positive, default=40, help="tokens to generate (default: %(default)s)")
    parser.add_argument("--offline", action="store_true", help="use a small model with random weights")
    arguments = parser.parse_args()
    if arguments.offline:
        print("Offline: using a small GPT-2 with random weights.")
    job = Job(None if arguments.offline else download_model(), arguments.steps, arguments.tokens)

    sys.stdout.flush()
    braid = in_new_process(run_on_braid, job)
    print(f'\nIn eager PyTorch on "{braid.target}", in a second process', flush=True)
    eager = in_new_process(run_on, braid.target, job)
    return 0 if report(braid, eager) else 1


if __name__ == "__main__":
    sys.exit(main())
