"""llama.cpp as a peer: its llama-bench decodes the 0.5B model of language_workloads.py from a GGUF file.

It neither samples nor runs Python, and it gives no result that could be checked.
"""

from __future__ import annotations

import json
import subprocess
from pathlib import Path

import torch
from compare import Result, failure
from language_workloads import TOKENS_IN_A_STEP, random_model

GGUF_TYPES = {"decode_bf16": "BF16", "decode_int8": "Q8_0", "decode_int4": "Q4_0"}
ROUND_LIMIT = 60  # seconds; a round needs a few


def write_gguf(path: Path) -> None:
    """For timing only: it has no vocabulary, and q and k are not permuted for llama.cpp's rotary embedding."""
    import gguf

    model = random_model("0.5B", "bf16")
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        gguf_name = names[name.removesuffix(".weight")] + ".weight"
        if weight.dim() == 1:
            writer.add_tensor(gguf_name, weight.float().numpy())
        else:
            writer.add_tensor(gguf_name, weight.view(torch.uint8).numpy(), raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def gguf_file(gguf_type: str, folder: Path) -> Path:
    """Makes the file if the folder lacks it."""
    path = folder / f"0.5B-{gguf_type}.gguf"
    if not path.exists():
        partial = path.with_suffix(".partial")
        if gguf_type == "BF16":
            write_gguf(partial)
        else:
            command = ["llama-quantize", "--pure", str(gguf_file("BF16", folder)), str(partial), gguf_type]
            subprocess.run(command, check=True, capture_output=True)
        partial.rename(path)
    return path


def time_round(workload: str, folder: Path) -> Result:
    """Times as many tokens as a step of the workload has, after llama-bench's own warm-up."""
    try:
        path = gguf_file(GGUF_TYPES[workload], folder)
        command = ["llama-bench", "--model", path, "--n-prompt", 0, "--n-gen", TOKENS_IN_A_STEP, "--repetitions", 2]
        command += ["--threads", torch.get_num_threads(), "--output", "json"]
        process = subprocess.run(list(map(str, command)), check=True, capture_output=True, timeout=ROUND_LIMIT)
    except subprocess.SubprocessError as error:
        return failure(error)
    (test,) = json.loads(process.stdout)
    return {"round": test["samples_ns"][-1] / 1e9, "version": test["build_commit"]}
