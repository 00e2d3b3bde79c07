"""Trainer, PEFT and safetensors, with a tiny model. scripts/checks/check_libraries runs real jobs."""

import copy

import pytest
import torch
from support.compare import assert_holds
from support.counters import counting
from support.data import integers, noise, seeded_module
from support.device import DEVICE, TARGET

pytestmark = [pytest.mark.braid_only, pytest.mark.filterwarnings("ignore")]
STEPS = 4
SIZES = {"vocab_size": 64, "n_positions": 16, "n_embd": 32, "n_layer": 1, "n_head": 2}


@pytest.fixture(scope="module")
def transformers():
    pytest.importorskip("accelerate")
    return pytest.importorskip("transformers")


def tiny_model(transformers, dropout=0.0):
    rates = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
    config = transformers.GPT2Config(bos_token_id=0, eos_token_id=0, use_cache=False, **SIZES, **rates)
    return seeded_module("cpu", lambda: transformers.GPT2LMHeadModel(config))


def train(transformers, model, folder, resume=None, **options):
    """Returns each step's loss."""
    rows = [{"input_ids": tokens, "labels": tokens} for tokens in integers("cpu", 64, 32, 16)]
    arguments = transformers.TrainingArguments(
        folder, max_steps=STEPS, learning_rate=1e-2, logging_steps=1, disable_tqdm=True, report_to="none", **options
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=rows)
    trainer.train(resume)
    return torch.tensor([entry["loss"] for entry in trainer.state.log_history if "loss" in entry])


def test_trainer_trains_on_braid_unless_told_to_use_the_cpu(transformers, tmp_path, native_codegen):
    ours, eagers = tiny_model(transformers), tiny_model(transformers)
    with counting() as counts:
        losses = train(transformers, ours, tmp_path)
    with counting() as on_the_cpu:
        expected = train(transformers, eagers, tmp_path, use_cpu=True)
    assert (ours.device.type, eagers.device.type) == (DEVICE, "cpu")
    assert counts["ops_fused"] > 0 and on_the_cpu["ops_recorded"] == 0
    torch.testing.assert_close(losses, expected, rtol=1e-4, atol=0)


def test_bfloat16_with_gradient_checkpointing(transformers, tmp_path):
    model, dtypes = tiny_model(transformers), []
    model.transformer.h[0].mlp.c_fc.register_forward_hook(lambda layer, inputs, output: dtypes.append(output.dtype))
    losses = train(transformers, model, tmp_path, bf16=True, gradient_checkpointing=True)
    assert dtypes == [torch.bfloat16] * 2 * STEPS
    expected = train(transformers, tiny_model(transformers), tmp_path, use_cpu=True)
    torch.testing.assert_close(losses, expected, rtol=1e-2, atol=0)


def test_a_resumed_run_draws_the_same_dropout(transformers, tmp_path):
    whole = train(transformers, tiny_model(transformers, 0.5), tmp_path, save_steps=2)
    final_state, checkpoint = torch.braid.get_rng_state(), tmp_path / "checkpoint-2"
    resumed = train(transformers, tiny_model(transformers, 0.5), tmp_path, str(checkpoint))
    assert torch.equal(torch.braid.get_rng_state(), final_state)
    torch.testing.assert_close(resumed, whole, rtol=1e-5, atol=0)
    (checkpoint / "braid_rng_state_0.pth").unlink()
    if TARGET == "cpu":  # the host's state, which Trainer keeps, is the device's too
        train(transformers, tiny_model(transformers, 0.5), tmp_path, str(checkpoint))
        assert torch.equal(torch.braid.get_rng_state(), final_state)
        return
    with pytest.warns(UserWarning, match="no state of Braid's generator on the cuda target"):
        train(transformers, tiny_model(transformers, 0.5), tmp_path, str(checkpoint))


@pytest.mark.parametrize("device", [DEVICE, "cpu"])
@pytest.mark.needs_values
def test_a_lora_adapter_trains_and_loads(transformers, tmp_path, device, native_codegen):
    peft = pytest.importorskip("peft")
    base, tokens = tiny_model(transformers).eval(), integers(device, 64, 2, 8)
    tuned = peft.get_peft_model(copy.deepcopy(base), peft.LoraConfig(task_type="CAUSAL_LM"))
    train(transformers, tuned, tmp_path, use_cpu=device == "cpu")
    tuned.save_pretrained(tmp_path / "adapter")
    untuned = base.to(device)(tokens).logits.cpu()
    logits = peft.PeftModel.from_pretrained(base, tmp_path / "adapter")(tokens).logits
    assert logits.device.type == device and not torch.allclose(logits.cpu(), untuned)
    torch.testing.assert_close(logits.cpu(), tuned.eval()(tokens).logits.cpu())


@pytest.mark.parametrize("device", ["braid", "braid:0"])
def test_safetensors_reads_to_the_device(tmp_path, device):
    files = pytest.importorskip("safetensors.torch")
    path, values = tmp_path / "weights.safetensors", noise("cpu", 3, 2)
    files.save_file({"weight": values.to(DEVICE) * 1}, path, {"by": "test"})
    assert_holds(files.load_file(path, device=device)["weight"], values.tolist())
    with files.safe_open(path, "pt", device) as file:
        assert (file.keys(), file.metadata()) == (["weight"], {"by": "test"})
        assert file.get_slice("weight").get_shape() == [3, 2]
        assert_holds(file.get_slice("weight")[1:], values[1:].tolist())
    assert files.load_file(path)["weight"].is_cpu
    assert isinstance(files.safe_open(path, "pt"), files.safe_open)


@pytest.mark.parametrize(("home", "device"), [("cpu", "braid"), ("cpu", 0), ("braid", None), ("braid", "cpu")])
def test_a_pipeline_runs_where_it_is_told_to_or_on_braid(transformers, home, device):
    tokenizers = pytest.importorskip("tokenizers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1}, "a"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
    model = tiny_model(transformers).eval().transformer
    with torch.no_grad():
        expected = model(torch.tensor([[1]])).last_hidden_state
    pipeline = transformers.pipeline("feature-extraction", model.to(home), tokenizer=tokenizer, device=device)
    torch.testing.assert_close(pipeline("b", return_tensors=True), expected)
    assert model.device.type == ("cpu" if device == "cpu" else "braid")


@pytest.mark.needs_values
def test_an_offloaded_cache_gives_the_same_text(transformers):
    model, prompt = tiny_model(transformers).eval(), integers("cpu", 64, 1, 6)
    options = {"max_new_tokens": 6, "min_new_tokens": 6, "use_cache": True}
    expected = model.generate(prompt, **options)
    assert (
        model.to(DEVICE).generate(prompt.to(DEVICE), cache_implementation="offloaded", **options).tolist()
        == expected.tolist()
    )
