"""Time generate() for one prompt, in tokens a second, on a Llama of the size of Qwen2.5 with random weights.

`prompt` is the processing of 256 tokens, and `decode` the next 64 tokens after a prompt of 8. Every linear layer has
the format, the output layer too.
"""

import argparse
import statistics
import time

import torch
import torch_braid  # noqa: F401
from language_workloads import SHAPES, TORCHAO_FORMATS, generation_options, random_model
from weight_formats import FORMATS

PROMPT_TOKENS, SHORT_PROMPT_TOKENS, DECODED_TOKENS, WARM_UPS = 256, 8, 64, 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("format", choices=["bf16", *TORCHAO_FORMATS, *FORMATS])
    parser.add_argument("--shape", choices=SHAPES, default="0.5B")
    parser.add_argument("--device", default="braid")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    model = random_model(args.shape, args.format).to(args.device)
    options = generation_options(args.device, args.compile)

    def seconds(given: int, new: int) -> float:
        times = []
        for _ in range(WARM_UPS + args.repeats):
            torch.ops.braid._wait_for_compiles()
            start = time.perf_counter()
            model.generate(torch.arange(1, given + 1, device=args.device)[None], max_new_tokens=new, **options).cpu()
            times.append(time.perf_counter() - start)
        return statistics.median(times[WARM_UPS:])

    # Decoding comes first, because a static cache keeps the greatest length that it has had.
    decode = DECODED_TOKENS / (seconds(SHORT_PROMPT_TOKENS, 1 + DECODED_TOKENS) - seconds(SHORT_PROMPT_TOKENS, 1))
    print(f"prompt {PROMPT_TOKENS / seconds(PROMPT_TOKENS, 1):.0f}, decode {decode:.1f} tokens a second")


if __name__ == "__main__":
    main()
