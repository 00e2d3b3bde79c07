"""Llamas of the sizes of Qwen2.5 with random weights, and workloads that decode with the smaller. They are run by name.

Every linear layer has the weight format, the output layer too.
"""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from weight_formats import FORMATS
from workloads import Setup, Step, workload

SHAPES: dict[str, dict[str, Any]] = {
    "0.5B": {"num_hidden_layers": 24, "hidden_size": 896, "intermediate_size": 4864, "num_attention_heads": 14},
    "1.5B": {"num_hidden_layers": 28, "hidden_size": 1536, "intermediate_size": 8960, "num_attention_heads": 12},
}
TORCHAO_FORMATS = ("torchao-int8", "torchao-int4")
GROUP = 32  # weights that share a scale, as in llama.cpp's formats
TOKENS_IN_A_STEP = 16


class PackedLinear(nn.Module):
    def __init__(self, layer: nn.Linear, format: str) -> None:
        super().__init__()
        tensors, self.weight_of = FORMATS[format](layer.out_features, layer.in_features, GROUP, torch.bfloat16)
        for number, tensor in enumerate(tensors):
            self.register_buffer(f"part{number}", tensor)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight_of(*self._buffers.values()))


def quantize(model: nn.Module, format: str) -> None:
    if format in TORCHAO_FORMATS:
        from torchao.prototype.quantization.int4.inference_workflow import PrototypeInt4WeightOnlyConfig
        from torchao.quantization import Int8WeightOnlyConfig, quantize_

        quantize_(model, Int8WeightOnlyConfig() if format == "torchao-int8" else PrototypeInt4WeightOnlyConfig(GROUP))
    for name, layer in list(model.named_modules()):
        if format in FORMATS and isinstance(layer, nn.Linear):
            model.set_submodule(name, PackedLinear(layer, format))


def random_model(shape: str, format: str) -> Any:
    from transformers import AutoModelForCausalLM, LlamaConfig
    from transformers.initialization import no_init_weights

    config = LlamaConfig(num_key_value_heads=2, vocab_size=151936, tie_word_embeddings=True, **SHAPES[shape])
    with no_init_weights():
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval().requires_grad_(False)
    model.tie_weights()
    model.generation_config.eos_token_id = None

    # Drawing every weight would take longer than the timing, so each matrix is cut from one pool of random numbers.
    piece = 1 << 22
    pool = (config.initializer_range * torch.randn(2 * piece)).bfloat16()
    for matrix in (weight for weight in model.parameters() if weight.dim() == 2):
        for part in matrix.view(-1).split(piece):
            part.copy_(pool.narrow(0, int(torch.randint(piece, ())), len(part)))
    quantize(model, format)
    return model


def generation_options(device: str, compiled: bool) -> dict[str, Any]:
    from transformers import CompileConfig

    options: dict[str, Any] = {"do_sample": False, "pad_token_id": 0}
    if compiled:
        if device != "braid":
            raise ValueError("compiled decoding is timed only on braid")
        options.update(cache_implementation="static", compile_config=CompileConfig(backend="braid", dynamic=False))
    return options


def decoding(s: Setup, format: str) -> Step:
    """generate() after a prompt of one token, so that every forward pass takes one token, as in llama-bench."""
    from transformers import LogitsProcessorList

    model = random_model("0.5B", format).to(s.device)
    options = generation_options(s.device, s.tuned) | {"output_logits": True, "return_dict_in_generate": True}
    prompt = torch.tensor([[1]]).to(s.device)

    # Random weights give near ties. A bias makes every backend choose the same tokens, so the last logits compare.
    bias = torch.zeros(model.config.vocab_size).index_fill(0, torch.tensor(2), 1000).to(s.device)
    options["logits_processor"] = LogitsProcessorList([lambda ids, scores: scores + bias])

    def step(i: int) -> Tensor:
        return model.generate(prompt, max_new_tokens=TOKENS_IN_A_STEP, **options).logits[-1][:, :64].abs().mean()

    return step


@workload
def decode_bf16(s: Setup) -> Step:
    return decoding(s, "bf16")


@workload
def decode_int8(s: Setup) -> Step:
    return decoding(s, "torchao-int8")


@workload
def decode_int4(s: Setup) -> Step:
    return decoding(s, "torchao-int4")
