"""A real job in each library, as its users write it. Each reports one number at the end of each step.

The jobs draw no random numbers on the device after the host has: on the CPU, eager takes both from one generator.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

NoteStep = Callable[[torch.Tensor | float], None]
JobFunction = Callable[[str, NoteStep, Path], None]
TEXT = (Path(__file__).resolve().parents[2] / "examples" / "demo_text.txt").read_text()
STEPS = 30


@dataclass(frozen=True)
class Job:
    run: JobFunction
    distribution: str
    # Of a step's number, as a share of the largest. Training magnifies the differences between orders of summing.
    tolerance: float


JOBS: dict[str, Job] = {}


def job(distribution: str, tolerance: float = 1e-3) -> Callable[[JobFunction], JobFunction]:
    def register(function: JobFunction) -> JobFunction:
        JOBS[function.__name__] = Job(function, distribution, tolerance)
        return function

    return register


def fit(
    loss_of: Callable[[int], torch.Tensor], optimizer: torch.optim.Optimizer, note: NoteStep, steps: int = STEPS
) -> None:
    for step in range(steps):
        optimizer.zero_grad()
        loss = loss_of(step)
        loss.backward()
        optimizer.step()
        note(loss)


def language_model(name: str, **options: Any) -> tuple[Any, torch.Tensor]:
    """Return a pretrained model, and windows of the text."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokens = torch.tensor(transformers.AutoTokenizer.from_pretrained(name).encode(TEXT))
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, **options)
    return model, tokens.unfold(0, 64, 4)


def distilgpt2() -> tuple[Any, torch.Tensor]:
    return language_model("distilbert/distilgpt2", resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)


def with_trainer(model: Any, windows: torch.Tensor, note: NoteStep, folder: Path) -> None:
    import transformers

    class Report(transformers.TrainerCallback):
        def on_log(self, *arguments: Any, **keywords: Any) -> None:
            if "loss" in keywords["logs"]:
                note(keywords["logs"]["loss"])

    arguments = transformers.TrainingArguments(
        str(folder),
        max_steps=STEPS,
        per_device_train_batch_size=4,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    rows = [{"input_ids": window, "labels": window} for window in windows[: len(windows) // 4 * 4]]
    trainer = transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[Report()])
    trainer.remove_callback(transformers.ProgressCallback)
    trainer.train()


@job("transformers")
def trainer(device: str, note: NoteStep, folder: Path) -> None:
    with_trainer(*distilgpt2(), note, folder)


@job("peft")
def peft_lora(device: str, note: NoteStep, folder: Path) -> None:
    import peft

    model, windows = language_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    with_trainer(peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM")), windows, note, folder)


@job("safetensors", tolerance=1e-5)
def safetensors_load(device: str, note: NoteStep, folder: Path) -> None:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    path = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    for _ in range(STEPS):
        note(torch.stack([weight.float().abs().mean() for weight in load_file(path, device).values()]).sum())


@job("accelerate")
def accelerate_loop(device: str, note: NoteStep, folder: Path) -> None:
    from accelerate import Accelerator

    accelerator = Accelerator()
    model, windows = distilgpt2()
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(windows[: 2 * STEPS]), 2)
    model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), 2e-5), loader)
    for (batch,) in loader:
        optimizer.zero_grad()
        loss = model(batch, labels=batch).loss
        accelerator.backward(loss)
        accelerator.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        note(loss)


def images() -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    return zip(torch.randn(STEPS, 16, 3, 64, 64), torch.randint(10, (STEPS, 16)), strict=True)


def classifier() -> tuple[nn.Module, torch.optim.Optimizer]:
    import torchvision

    model = torchvision.models.resnet18(num_classes=10)
    return model, torch.optim.SGD(model.parameters(), 1e-5, momentum=0.9)


@job("lightning", tolerance=1e-2)
def lightning_trainer(device: str, note: NoteStep, folder: Path) -> None:
    import lightning

    network, optimizer = classifier()

    class Classifier(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def training_step(self, batch: Any) -> torch.Tensor:
            return F.cross_entropy(self.network(batch[0]), batch[1])

        def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
            note(outputs["loss"])

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return optimizer

    quiet: Any = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    lightning.Trainer(accelerator=device, devices=1, max_epochs=1, **quiet).fit(Classifier(), images())


@job("lightning", tolerance=1e-2)
def fabric(device: str, note: NoteStep, folder: Path) -> None:
    from lightning import Fabric

    fabric = Fabric(accelerator=device, devices=1)
    model, optimizer = fabric.setup(*classifier())
    for batch, labels in map(fabric.to_device, images()):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(batch), labels)
        fabric.backward(loss)
        optimizer.step()
        note(loss)


@job("torch", tolerance=1e-2)
def cuda_script(device: str, note: NoteStep, folder: Path) -> None:
    if device == "braid":
        torch.get_device_module(device).redirect_cuda()
    chosen = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model, optimizer = classifier()
    model, batches = nn.DataParallel(model).to(chosen), list(images())
    fit(lambda step: F.cross_entropy(model(batches[step][0]), batches[step][1].to(chosen)), optimizer, note)


@job("torchvision")
def torchvision_detection(device: str, note: NoteStep, folder: Path) -> None:
    from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn

    model = fasterrcnn_mobilenet_v3_large_320_fpn(weights_backbone=None, num_classes=3).train()
    pictures = torch.rand(STEPS, 3, 320, 320)
    with torch.no_grad():
        # Random weights with fresh statistics would give every box the same score.
        for picture in pictures:
            model.backbone(picture[None])
        model.eval().to(device)
        for picture in pictures:
            note(model([picture.to(device)])[0]["scores"][:5].sum())


@job("diffusers")
def diffusers_unet(device: str, note: NoteStep, folder: Path) -> None:
    from diffusers import DDPMScheduler, UNet2DModel

    model, scheduler = UNet2DModel(32, block_out_channels=(32, 64, 64, 64)).to(device), DDPMScheduler()
    pictures, noises = torch.randn(2, STEPS, 8, 3, 32, 32).to(device)
    times = torch.randint(1000, (STEPS, 8)).to(device)

    def loss_of(step: int) -> torch.Tensor:
        noisy = scheduler.add_noise(pictures[step], noises[step], times[step])
        return F.mse_loss(model(noisy, times[step]).sample, noises[step])

    fit(loss_of, torch.optim.AdamW(model.parameters(), 1e-4), note)


@job("sentence-transformers", tolerance=1e-5)
def sentence_embeddings(device: str, note: NoteStep, folder: Path) -> None:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device=device)
    sentences = [sentence for sentence in TEXT.split(".") if sentence.strip()]
    for step in range(STEPS):
        embeddings = model.encode(sentences[step % 8 :][:32])
        note(float((embeddings @ embeddings.T).mean()))


@job("torch_geometric")
def pyg_sparse_gcn(device: str, note: NoteStep, folder: Path) -> None:
    from torch_geometric.nn import GCN
    from torch_geometric.utils import to_torch_csr_tensor

    nodes = 20_000
    adjacency = to_torch_csr_tensor(torch.randint(nodes, (2, 10 * nodes)), size=nodes).to(device)
    features, labels = torch.randn(nodes, 128).to(device), torch.randint(10, (nodes,)).to(device)
    model = GCN(128, 128, 3, 10, cached=True).to(device)
    fit(lambda _: F.cross_entropy(model(features, adjacency), labels), torch.optim.Adam(model.parameters()), note)


@job("gpytorch", tolerance=1e-2)
def gpytorch_kiss_gp(device: str, note: NoteStep, folder: Path) -> None:
    import gpytorch

    points = torch.linspace(0, 1, 2000)
    points, values = points.to(device), (torch.sin(points * 12) + torch.randn(2000) * 0.2).to(device)

    class Process(gpytorch.models.ExactGP):
        def __init__(self) -> None:
            super().__init__(points, values, gpytorch.likelihoods.GaussianLikelihood())
            grid = gpytorch.kernels.GridInterpolationKernel(gpytorch.kernels.RBFKernel(), 100, num_dims=1)
            self.mean, self.kernel = gpytorch.means.ConstantMean(), gpytorch.kernels.ScaleKernel(grid)

        def forward(self, x: torch.Tensor) -> Any:
            return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))

    model = Process().to(device).train()
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    torch.manual_seed(0)
    fit(lambda _: -likelihood(model(points), values), torch.optim.Adam(model.parameters(), 0.05), note)


@job("stable-baselines3")
def sb3_ppo(device: str, note: NoteStep, folder: Path) -> None:
    from stable_baselines3 import PPO

    # An agent's actions choose its data, so in eager too one ulp in the weights grows to a tenth in thirty rollouts.
    rollouts = 5
    for seed in range(STEPS // rollouts):
        agent = PPO("MlpPolicy", "Pendulum-v1", n_steps=256, seed=seed, device=device)
        torch.manual_seed(seed)
        for _ in range(rollouts):
            agent.learn(256, reset_num_timesteps=False)
            note(float(agent.rollout_buffer.returns.mean()))


@job("torchdiffeq")
def neural_ode(device: str, note: NoteStep, folder: Path) -> None:
    from torchdiffeq import odeint

    field = nn.Sequential(nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 2)).to(device)
    starts, times = torch.randn(STEPS, 256, 2).to(device), torch.linspace(0, 2, 5).to(device)

    def loss_of(step: int) -> torch.Tensor:
        path: torch.Tensor = odeint(lambda _, y: field(y), starts[step], times, rtol=1e-5, atol=1e-6)
        return (path[-1] + starts[step]).square().mean()

    fit(loss_of, torch.optim.Adam(field.parameters(), 1e-2), note)


@job("botorch")
def bayesian_optimization(device: str, note: NoteStep, folder: Path) -> None:
    from botorch.acquisition import LogExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import ExactMarginalLogLikelihood

    # The points are fixed, since a loop that took its own proposals would magnify the last bits.
    points = torch.rand(STEPS + 10, 4, dtype=torch.float64).to(device)
    values = (points * 5).sin().sum(1, keepdim=True)
    bounds = torch.tensor([[0.0] * 4, [1.0] * 4], dtype=torch.float64).to(device)
    for known in range(10, STEPS + 10):
        model = SingleTaskGP(points[:known], values[:known])
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        note(optimize_acqf(LogExpectedImprovement(model, values[:known].max()), bounds, 1, 4, 64)[1])


@job("torch")
def sparse_embedding(device: str, note: NoteStep, folder: Path) -> None:
    table = nn.Embedding(200_000, 128, sparse=True).to(device)
    pairs = torch.randint(200_000, (STEPS, 2, 8192)).to(device)

    def loss_of(step: int) -> torch.Tensor:
        words, contexts = table(pairs[step])
        return -F.logsigmoid((words * contexts).sum(1)).mean()

    fit(loss_of, torch.optim.SparseAdam(table.parameters()), note)


@job("torch")
def flex_attention(device: str, note: NoteStep, folder: Path) -> None:
    from torch.nn.attention import flex_attention as flex

    length = 2048
    causal = flex.create_block_mask(lambda b, h, query, key: query >= key, None, None, length, length, device)

    def sloped(score: torch.Tensor, batch: Any, head: Any, query: Any, key: Any) -> Any:
        return score + (key - query) * 0.01

    for query in torch.randn(STEPS, 1, 8, length, 64):
        moved = query.to(device)
        attended: Any = flex.flex_attention(moved, moved, moved, sloped, causal)
        note(attended.abs().mean())


@job("torch")
def fsdp2(device: str, note: NoteStep, folder: Path) -> None:
    from torch.distributed.fsdp import fully_shard

    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group(init_method=f"file://{folder}/store", rank=0, world_size=1)
    mesh = torch.distributed.init_device_mesh(device, (1,))
    layers = [nn.TransformerEncoderLayer(256, 4, 1024, dropout=0, batch_first=True) for _ in range(4)]
    model = nn.Sequential(*layers)
    for module in (*layers, model):
        fully_shard(module, mesh=mesh)
    inputs, targets = torch.randn(2, STEPS, 8, 128, 256).to(device)
    fit(lambda step: F.mse_loss(model(inputs[step]), targets[step]), torch.optim.AdamW(model.parameters(), 1e-4), note)
    torch.distributed.destroy_process_group()
