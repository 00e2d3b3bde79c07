"""torchao's formats and compiled generation, with a small Llama whose weights are random."""

import copy

import pytest
import torch
from support.counters import counting
from support.data import seeded_module
from support.device import DEVICE
from support.own_kernels import NEEDS_OWN_KERNELS

transformers = pytest.importorskip("transformers")
quantization = pytest.importorskip("torchao.quantization")
int4 = pytest.importorskip("torchao.prototype.quantization.int4.inference_workflow")

pytestmark = [*NEEDS_OWN_KERNELS, pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("native_codegen")]

SIZES = {"hidden_size": 256, "intermediate_size": 1280, "num_attention_heads": 4, "num_key_value_heads": 2}
NEW_TOKENS, LAYERS_OF_AN_MLP = 6, 3
# Each with the counter that shows its weights being read as they are stored.
FORMATS = {
    "int8": (quantization.Int8WeightOnlyConfig, "prologues_applied"),
    "int8 in groups": (
        lambda: quantization.Int8WeightOnlyConfig(granularity=quantization.PerGroup(32), version=2),
        "prologues_applied",
    ),
    "int4 in bytes": (
        lambda: quantization.IntxWeightOnlyConfig(torch.int4, quantization.PerGroup(32)),
        "prologues_applied",
    ),
    "float8": (quantization.Float8WeightOnlyConfig, "prologues_applied"),
    "packed int4": (lambda: int4.PrototypeInt4WeightOnlyConfig(group_size=32), "cpu_kernel_calls"),
}


def small_llama():
    config = transformers.LlamaConfig(vocab_size=128, num_hidden_layers=1, eos_token_id=None, **SIZES)
    return seeded_module("cpu", lambda: transformers.LlamaForCausalLM(config)).eval()


def generated(model, prompt_length=5, **options):
    prompt = torch.arange(prompt_length, device=model.device)[None]
    return model.generate(prompt, max_new_tokens=NEW_TOKENS, do_sample=False, pad_token_id=127, **options).tolist()


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("way", ["quantized there", "moved", "loaded"])
def test_torchaos_formats_give_eagers_tokens(name, way, tmp_path):
    make_config, counter = FORMATS[name]
    eager = small_llama()
    if way == "loaded":
        eager.save_pretrained(tmp_path)
        eager, model = (
            type(eager).from_pretrained(
                tmp_path, device_map=device, quantization_config=transformers.TorchAoConfig(make_config())
            )
            for device in ("cpu", DEVICE)
        )
    else:
        model = copy.deepcopy(eager).to(DEVICE if way == "quantized there" else "cpu")
        for each in (eager, model):
            quantization.quantize_(each, make_config())
        model.to(DEVICE)
    assert generated(model) == generated(eager)
    with counting() as counts:
        generated(model)
    assert counts[counter] >= NEW_TOKENS * LAYERS_OF_AN_MLP


def test_compiled_generation_traces_once_for_all_prompt_lengths():
    eager = small_llama()
    quantization.quantize_(eager, quantization.Int8WeightOnlyConfig())
    model = copy.deepcopy(eager).to(DEVICE)
    options = {"cache_implementation": "static", "compile_config": transformers.CompileConfig(backend="braid")}
    torch.compiler.reset()
    traced = torch._dynamo.utils.counters["stats"]
    before = traced["unique_graphs"]
    for length in [5, 9, 20, 33]:
        assert generated(model, length, **options) == generated(eager, length)
        assert traced["unique_graphs"] == before + 1


def test_a_compiled_layer_skips_recording_and_follows_its_quantized_weight():
    layers = [seeded_module(DEVICE, lambda: torch.nn.Linear(512, 1024)) for _ in range(2)]
    with torch.no_grad():
        layers[1].weight.neg_()
        for layer in layers:
            quantization.quantize_(layer, quantization.Int8WeightOnlyConfig())
        x, compiled = torch.ones(2, 512, device=DEVICE), torch.compile(lambda layer, x: layer(x), backend="braid")
        for step in range(8):
            layer = layers[step % 2]
            layer.weight.scale.mul_(1.5)
            with counting() as counts:
                result = compiled(layer, x)
            assert torch.equal(result, layer(x))
    assert counts["ops_recorded"] == 0
