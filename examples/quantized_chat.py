"""Chats with a quantized language model, and prints its tokens a second.

    python examples/quantized_chat.py [--format int8|int4] [--compile] [--compare] [QUESTION ...]

It needs torchao, and asks for questions if none are given. --compare answers in eager PyTorch too, and exits with 1
unless the tokens are the same. It uses float32, since in bfloat16 two orders of summing soon choose different tokens.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from typing import Any

import torch
import torch_braid  # noqa: F401
from torchao.prototype.quantization.int4.inference_workflow import PrototypeInt4WeightOnlyConfig
from torchao.quantization import Int8WeightOnlyConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, CompileConfig, TorchAoConfig

FORMATS = {"int8": Int8WeightOnlyConfig(), "int4": PrototypeInt4WeightOnlyConfig(group_size=32)}


def load(args: argparse.Namespace, device: str) -> Any:
    return AutoModelForCausalLM.from_pretrained(
        args.model,
        dtype=torch.float32 if args.compare else torch.bfloat16,
        device_map=device,
        quantization_config=TorchAoConfig(FORMATS[args.format]),
    )


def answer(model: Any, prompt: Any, most_tokens: int, **options: Any) -> list[int]:
    tokens = model.generate(**prompt.to(model.device), max_new_tokens=most_tokens, do_sample=False, **options)
    return list(tokens[0, prompt["input_ids"].shape[1] :].tolist())


def typed_questions() -> Iterator[str]:
    print("Ask a question. An empty line ends the chat.")
    return iter(lambda: sys.stdin.readline().strip(), "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("questions", nargs="*")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--format", choices=FORMATS, default="int8")
    parser.add_argument("--tokens", type=int, default=100, help="the most in an answer")
    parser.add_argument("--compile", action="store_true", help="skip the model's Python after the first answer")
    parser.add_argument("--compare", action="store_true")
    args = parser.parse_args()

    tokenizer, model = AutoTokenizer.from_pretrained(args.model), load(args, "braid")
    eager_model = load(args, "cpu") if args.compare else None
    compiled = {"cache_implementation": "static", "compile_config": CompileConfig(backend="braid")}
    chat: list[dict[str, str]] = []
    for question in args.questions or typed_questions():
        chat.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        start = time.perf_counter()
        tokens = answer(model, prompt, args.tokens, **(compiled if args.compile else {}))
        speed = len(tokens) / (time.perf_counter() - start)
        chat.append({"role": "assistant", "content": tokenizer.decode(tokens, skip_special_tokens=True)})
        print(f"{chat[-1]['content']}\n[{len(tokens)} tokens at {speed:.1f} a second, with the prompt's time]")
        if eager_model is not None and answer(eager_model, prompt, args.tokens) != tokens:
            sys.exit("Eager PyTorch chooses other tokens.")


if __name__ == "__main__":
    main()
