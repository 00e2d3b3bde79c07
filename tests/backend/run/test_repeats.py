"""On the CPU the same calls give the same bits, whatever has been planned, packed, compiled or cached."""

import json

import pytest
import torch
from support import faults
from support.device import REPOSITORY
from support.fresh_process import output_of, run_python, run_source

pytestmark = [pytest.mark.braid_only, pytest.mark.cpu_target]

CAPABILITIES = ["default", "avx2", "avx512"]
AVAILABLE = CAPABILITIES[: CAPABILITIES.index(torch.backends.cpu.get_cpu_capability().lower()) + 1]

TRAINING_AND_GENERATION = """
    import hashlib, json, sys, torch, torch_braid, transformers

    def digest(tensors):
        return hashlib.sha256(b"".join(t.detach().float().cpu().numpy().tobytes() for t in tensors)).hexdigest()

    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 384, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=256, num_hidden_layers=2, attention_dropout=0.1, **sizes)
    model = transformers.LlamaForCausalLM(config).to("braid")
    optimizer, steps = torch.optim.AdamW(model.parameters()), 40
    for step in range(steps):
        tokens = torch.randint(256, (2 + step % 4, 20 + step % 7)).to("braid")
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step == steps // 2 and "waits" in sys.argv:
            torch.ops.braid._wait_for_compiles()
    answer = {"weights": digest(model.parameters()), "generations": []}
    options = {"max_new_tokens": 8, "min_new_tokens": 8, "return_dict_in_generate": True, "output_logits": True}
    for dtype in (torch.float32, torch.bfloat16):
        model.to(dtype).eval()
        texts = {digest(model.generate(tokens[:1], **options).logits) for _ in range(12)}
        answer["generations"].append(sorted(texts))
    print(json.dumps({"answer": answer, **torch.braid.stats()}))
"""


def test_training_and_generation_repeat_with_any_cache_and_compiler(tmp_path):
    def run(*arguments, cache="cache", **variables):
        variables |= {"BRAID_CACHE_DIR": str(tmp_path / cache), "BRAID_CODEGEN": "cpu", "BRAID_COMPILE": "background"}
        return json.loads(output_of(run_source(TRAINING_AND_GENERATION, *arguments, **variables)))

    slow = faults.write_compiler(tmp_path / "c++", "sleep 1")
    empty, warm = run("waits"), run()
    others = [warm, run(cache="another", CXX=str(slow)), run(cache="none", CXX="no-such-compiler")]
    assert empty["kernels_compiled"] > 0 and warm["kernels_loaded"] > 0
    assert all(other["graphs_unplanned"] > 0 and other["kernels_interpreted"] > 0 for other in others)
    assert [len(texts) for texts in empty["answer"]["generations"]] == [1, 1]
    assert [other["answer"] for other in others] == [empty["answer"]] * len(others)


@pytest.mark.parametrize("capability", AVAILABLE)
@pytest.mark.parametrize(("kind", "count"), [("small", 8), ("large", 4), ("networks", 6)])
def test_random_programs_have_the_same_bits_op_by_op_interpreted_and_compiled(kind, count, capability):
    script, seed = REPOSITORY / "scripts" / "checks" / "same_bits.py", 100 * CAPABILITIES.index(capability)
    process = run_python(script, "--kind", kind, "--seed", seed, "--count", count, ATEN_CPU_CAPABILITY=capability)
    assert output_of(process) == f"{count} cases, 0 failed"
