"""Time generate() for one prompt, in tokens a second, on a Llama of the size of Qwen2.5 with random weights.

`prompt` is the processing of 256 tokens, and `decode` the next 64 tokens after a prompt of 8. Every linear layer has
the format, the output layer too.
"""

import argparse
import statistics
import time
from typing import Any

import torch
import torch.nn.functional as F
import torch_braid  # noqa: F401
from torch import Tensor, nn
from torchao.prototype.quantization.int4.inference_workflow import PrototypeInt4WeightOnlyConfig
from torchao.quantization import Int8WeightOnlyConfig, quantize_
from transformers import AutoModelForCausalLM, CompileConfig, LlamaConfig
from weight_formats import FORMATS

PROMPT_TOKENS, SHORT_PROMPT_TOKENS, DECODED_TOKENS, GROUP, WARM_UPS = 256, 8, 64, 32, 2
SHAPES: dict[str, dict[str, Any]] = {
    "0.5B": {"num_hidden_layers": 24, "hidden_size": 896, "intermediate_size": 4864, "num_attention_heads": 14},
    "1.5B": {"num_hidden_layers": 28, "hidden_size": 1536, "intermediate_size": 8960, "num_attention_heads": 12},
}
TORCHAO_FORMATS = {"torchao-int8": Int8WeightOnlyConfig(), "torchao-int4": PrototypeInt4WeightOnlyConfig(GROUP)}


class PackedLinear(nn.Module):
    def __init__(self, layer: nn.Linear, format: str) -> None:
        super().__init__()
        tensors, self.weight_of = FORMATS[format](layer.out_features, layer.in_features, GROUP, torch.bfloat16)
        for number, tensor in enumerate(tensors):
            self.register_buffer(f"part{number}", tensor)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight_of(*self._buffers.values()))


def random_model(shape: str, format: str) -> Any:
    config = LlamaConfig(num_key_value_heads=2, vocab_size=151936, tie_word_embeddings=True, **SHAPES[shape])
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    model.generation_config.eos_token_id = None
    if format in TORCHAO_FORMATS:
        quantize_(model, TORCHAO_FORMATS[format])
    for name, layer in list(model.named_modules()):
        if format in FORMATS and isinstance(layer, nn.Linear):
            model.set_submodule(name, PackedLinear(layer, format))
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("format", choices=["bf16", *TORCHAO_FORMATS, *FORMATS])
    parser.add_argument("--shape", choices=SHAPES, default="0.5B")
    parser.add_argument("--device", default="braid")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    model = random_model(args.shape, args.format).to(args.device)
    compiled = {"cache_implementation": "static", "compile_config": CompileConfig(backend="braid", dynamic=False)}
    options = {"do_sample": False, "pad_token_id": 0, **(compiled if args.compile else {})}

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
