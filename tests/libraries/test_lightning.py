"""Lightning and Fabric take accelerator="braid"."""

import pickle

import pytest
import torch
from support.counters import counting
from support.data import noise, seeded_module
from support.device import DEVICE, REPOSITORY, TARGET
from support.fresh_process import output_of, run_python
from torch import nn

pytestmark = [pytest.mark.braid_only, pytest.mark.filterwarnings("ignore")]
PRECISIONS = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
QUIET = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)


def network(dtypes):
    layers = seeded_module("cpu", lambda: nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 1)))
    layers[0].register_forward_hook(lambda layer, inputs, output: dtypes.add((output.device.type, output.dtype)))
    return layers


def fit(lightning, accelerator, precision, dtypes):
    class Regression(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = network(dtypes)

        def training_step(self, batch):
            return self.layers(batch).float().square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    trainer = lightning.Trainer(accelerator=accelerator, devices=1, precision=precision, max_epochs=1, **QUIET)
    trainer.fit(model := Regression(), torch.utils.data.DataLoader(noise("cpu", 16, 8), 4))
    return model.layers[0].weight.detach().cpu()


@pytest.mark.parametrize(
    ("package", "precision"), [*(("lightning.pytorch", name) for name in PRECISIONS), ("pytorch_lightning", "16-mixed")]
)
def test_trainer_takes_eagers_steps(package, precision, native_codegen):
    lightning, dtypes = pytest.importorskip(package), set()
    with counting() as counts:
        weight = fit(lightning, DEVICE, precision, dtypes)
    assert dtypes == {(DEVICE, PRECISIONS[precision])} and counts["ops_fused"] > 0
    tolerance = 1e-6 if precision == "32-true" else 1e-3
    torch.testing.assert_close(weight, fit(lightning, "cpu", "32-true", set()), rtol=0, atol=tolerance)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_fabric_takes_eagers_step(precision):
    def step(accelerator, precision, dtypes):
        fabric = pytest.importorskip("lightning.fabric").Fabric(accelerator=accelerator, devices=1, precision=precision)
        layers = network(dtypes)
        model, optimizer = fabric.setup(layers, torch.optim.SGD(layers.parameters(), 0.1))
        fabric.backward(model(fabric.to_device(noise("cpu", 4, 8))).square().mean())
        optimizer.step()
        return layers[0].weight.detach().cpu()

    weight = step(DEVICE, precision, dtypes := set())
    assert dtypes == {(DEVICE, PRECISIONS[precision])}
    torch.testing.assert_close(weight, step("cpu", "32-true", set()), rtol=0, atol=1e-3)


def test_the_accelerator_pickles_and_refuses_bad_devices():
    lightning = pytest.importorskip("lightning.pytorch")
    accelerator = lightning.Trainer(accelerator=DEVICE, devices=1, **QUIET).accelerator
    assert type(pickle.loads(pickle.dumps(accelerator))) is type(accelerator)
    with pytest.raises(ValueError, match="devices=-2 does not fit"):
        lightning.Trainer(accelerator=DEVICE, devices=-2, **QUIET)


def test_isolated_draws_leave_the_generator_as_it_was():
    seed, state = pytest.importorskip("lightning.pytorch.utilities.seed"), torch.braid.get_rng_state()
    with seed.isolate_rng():
        torch.rand(8, device=DEVICE)
        assert not torch.equal(torch.braid.get_rng_state(), state)
    assert torch.equal(torch.braid.get_rng_state(), state)


def run_two_ranks(strategy, seed):
    pytest.importorskip("lightning")
    if TARGET == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    return run_python(REPOSITORY / "tests" / "support" / "lightning_ranks.py", strategy, seed, GLOO_SOCKET_IFNAME="lo")


@pytest.mark.needs_values
def test_spawned_ranks_take_the_seed_and_average_their_gradients():
    torch.manual_seed(7)
    iter(torch.utils.data.DataLoader(torch.zeros(2)))  # draws its workers' seed on the host
    draw = torch.rand(1, device=TARGET).item()
    rows = sorted(line for line in output_of(run_two_ranks("ddp_spawn", 7)).splitlines() if line.startswith("rank "))
    assert rows == [f"rank {rank} braid {draw} -1.5" for rank in range(2)]


@pytest.mark.cuda_target
def test_forked_ranks_cannot_use_a_gpu_and_say_so():
    assert "'spawn'" in run_two_ranks("ddp_fork", 7).stderr


def test_auto_chooses_braid():
    lightning = pytest.importorskip("lightning")
    assert lightning.Trainer(devices=1, **QUIET).strategy.root_device.type == DEVICE
    assert lightning.Fabric(devices=1).device.type == DEVICE
