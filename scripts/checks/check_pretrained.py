"""Runs pretrained models from Hugging Face, timm and torchvision on "braid" and compares them with eager.

Downloads about 2 GB the first time. Each check runs twice on "braid", so that recorded ops and reused plans are tested.
"""

import argparse
import faulthandler
import importlib.util
import math
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

import torch
import transformers
from support.compare import largest_finite, layout_difference, to_host, value_difference
from support.data import noise
from support.device import DEVICE, TARGET, stats, use_codegen

TOLERANCE = 1e-4  # Of a tensor's largest value.
SENTENCES = ["The harbour was quiet, and the boats were in.", "A good rope is"]

Results = dict[str, Any]


def load(auto_class: Any, name: str, device: str) -> Any:
    return auto_class.from_pretrained(name).to(device)


def tokenize(name: str, texts: list[str], device: str, padding_side: str = "right") -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side=padding_side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer(texts, padding=True, return_tensors="pt").to(device)


def generations(model: Any, inputs: Any) -> Results:
    torch.manual_seed(0)
    return {
        "greedy": model.generate(**inputs, max_new_tokens=12, do_sample=False, num_beams=1),
        "sampled": model.generate(**inputs, max_new_tokens=12, do_sample=True, top_k=40, top_p=0.9, num_beams=1),
        "beams": model.generate(**inputs, max_new_tokens=12, do_sample=False, num_beams=3),
    }


def gpt2(device: str) -> Results:
    name = "openai-community/gpt2"
    model, inputs = load(transformers.AutoModelForCausalLM, name, device), tokenize(name, SENTENCES, device, "left")
    return {"logits": model(**inputs).logits[:, -1], **generations(model, inputs)}


def bert(device: str) -> Results:
    name = "google-bert/bert-base-uncased"
    output = load(transformers.AutoModel, name, device)(**tokenize(name, SENTENCES, device))
    return {"hidden states": output.last_hidden_state, "pooled": output.pooler_output}


def t5(device: str) -> Results:
    name = "google-t5/t5-small"
    model = load(transformers.AutoModelForSeq2SeqLM, name, device)
    inputs = tokenize(name, [f"translate English to German: {sentence}" for sentence in SENTENCES], device)
    return {"loss": model(**inputs, labels=inputs.input_ids).loss, **generations(model, inputs)}


def whisper(device: str) -> Results:
    name = "openai/whisper-tiny"
    model = load(transformers.AutoModelForSpeechSeq2Seq, name, device)
    seconds = torch.arange(32_000) / 16_000
    chirp = torch.sin(2 * math.pi * (200 + 300 * seconds) * seconds) / 4
    extract = transformers.AutoFeatureExtractor.from_pretrained(name)
    features = extract(chirp.numpy(), sampling_rate=16_000, return_tensors="pt").input_features.to(device)
    return {
        "encoded": model.model.encoder(features).last_hidden_state,
        "tokens": model.generate(features, max_new_tokens=8, language="en"),
    }


def classify_images(name: str, device: str) -> Results:
    model = load(transformers.AutoModelForImageClassification, name, device)
    return {"logits": model(pixel_values=noise(device, 2, 3, 224, 224)).logits}


def pipelines(device: str) -> Results:
    pipeline: Any = transformers.pipeline
    classify = pipeline(
        "text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english", device=device
    )
    write = pipeline("text-generation", "distilbert/distilgpt2", device=device)
    verdicts = classify(SENTENCES)
    return {
        "devices": [each.model.device.type == device for each in (classify, write)],
        "labels": [verdict["label"] for verdict in verdicts],
        "scores": torch.tensor([verdict["score"] for verdict in verdicts]),
        "text": write(SENTENCES[1], max_new_tokens=12, do_sample=False),
    }


def timm_resnet(device: str) -> Results:
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval().to(device)
    return {"logits": model(noise(device, 2, 3, 224, 224))}


def torchvision_resnet(device: str) -> Results:
    """timm's ResNet-18 weights fit torchvision's model, which saves depending on a second download site."""
    import torchvision
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    model = torchvision.models.resnet18()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    images = torchvision.transforms.functional.resize(noise(device, 2, 3, 256, 256), [224, 224])
    logits = model.eval().to(device)(images)
    model.to(memory_format=torch.channels_last)
    return {"logits": logits, "channels_last logits": model(images.contiguous(memory_format=torch.channels_last))}


CHECKS: dict[str, Callable[[str], Results]] = {
    "gpt2": gpt2,
    "bert": bert,
    "t5": t5,
    "whisper": whisper,
    "vit": lambda device: classify_images("google/vit-base-patch16-224", device),
    "resnet": lambda device: classify_images("microsoft/resnet-50", device),
    "pipelines": pipelines,
    "timm": timm_resnet,
    "torchvision": torchvision_resnet,
}
OPTIONAL_PACKAGES = ("timm", "torchvision")


def difference(actual: Any, expected: Any) -> str | None:
    if not isinstance(expected, torch.Tensor):
        return None if actual == expected else f"{actual!r}, eager has {expected!r}"
    values = to_host(expected)
    return layout_difference(actual, expected) or value_difference(
        to_host(actual), values, atol=TOLERANCE * largest_finite(values)
    )


@torch.no_grad()
def failures_of(check: Callable[[str], Results]) -> list[str]:
    expected, failures = check(TARGET), []
    for attempt in ("first run", "second run"):
        actual = check(DEVICE)
        differences = {key: difference(actual[key], value) for key, value in expected.items()}
        failures += [f"{key}, {attempt}: {text}" for key, text in differences.items() if text]
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=CHECKS, default=list(CHECKS))
    names = parser.parse_args().models
    faulthandler.enable()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    use_codegen(TARGET)  # The tests' default, interp, is too slow for real models.
    failed = False
    for name in names:
        if name in OPTIONAL_PACKAGES and importlib.util.find_spec(name) is None:
            print(f"{name:12} skipped: needs `pip install {name}`")
            continue
        started, fused_before = time.monotonic(), stats().get("ops_fused", 0)
        try:
            failures = failures_of(CHECKS[name])
        except Exception:
            failures = [traceback.format_exc()]
        fused, seconds = stats().get("ops_fused", 0) - fused_before, time.monotonic() - started
        print(f"{name:12} {'FAILED' if failures else 'matches eager'} ({fused:,} ops fused, {seconds:.0f} s)")
        print("".join(f"    {failure}\n" for failure in failures), end="", flush=True)
        failed |= bool(failures)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
