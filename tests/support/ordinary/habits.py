"""Plain models, with the things that scripts do around them."""

import io
import itertools
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn, optim
from torch.nn import functional as F

from support.ordinary.common import labelled, mlp, ordinary, train


def classifying(device, model, optimizer):
    return train(device, optimizer, lambda x, y: F.cross_entropy(model(x), y), labelled(4, 8, 16))


@ordinary()
def accumulating_gradients_under_a_schedule(device):
    model = mlp(16, 32, 4).to(device)
    optimizer = optim.AdamW(model.parameters())
    schedule = optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=1000)
    while True:
        for x, y in labelled(4, 8, 16):
            loss = F.cross_entropy(model(x.to(device)), y.to(device)) / 2
            loss.backward()
        nn.utils.clip_grad_value_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        schedule.step()
        yield loss.detach()


@ordinary()
def validating_between_steps(device):
    model = nn.Sequential(nn.BatchNorm1d(16), mlp(16, 32, 4)).to(device)
    x, y = (tensor.to(device) for tensor in labelled(4, 20, 16)[0])
    for _ in classifying(device, model, optim.SGD(model.parameters(), 0.1, momentum=0.9)):
        with torch.inference_mode():
            accuracy = (model.eval()(x).topk(2).indices == y[:, None]).any(1).float().mean()
        model.train()
        yield accuracy


@ordinary()
def saving_and_resuming(device):
    model = mlp(16, 32, 4).to(device)
    optimizer, module = optim.Adam(model.parameters()), torch.get_device_module(device)
    for step, loss in enumerate(classifying(device, model, optimizer)):
        if step == 2:
            generator = torch.get_rng_state() if device == "cpu" else module.get_rng_state()
            torch.save([model.state_dict(), optimizer.state_dict(), generator], file := io.BytesIO())
            weights, moments, generator = torch.load(io.BytesIO(file.getvalue()), map_location="cpu")
            model.load_state_dict(weights)
            optimizer.load_state_dict(moments)
            torch.set_rng_state(generator) if device == "cpu" else module.set_rng_state(generator)
        yield loss


@ordinary()
def offloading_saved_activations(device):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).to(device)

    def loss_of(x, y):
        with torch.autograd.graph.save_on_cpu(pin_memory=device != "cpu", device_type=device):
            return F.cross_entropy(layer(x)[:, 0], y)

    return train(device, optim.SGD(layer.parameters()), loss_of, labelled(4, 2, 8, 16))


@ordinary()
def deterministic_training(device):
    embed, layer = nn.Embedding(50, 16).to(device), nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).to(device)

    def loss_of(ids):
        hidden = layer(embed(ids))
        return (
            hidden.gather(2, ids[..., None] % 16).cumsum(1).mean()
            + hidden.flatten(0, 1).index_select(0, ids[0] % 8).mean()
        )

    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield from train(
            device, optim.Adam([*embed.parameters(), *layer.parameters()]), loss_of, [(torch.randint(50, (2, 8)),)]
        )
    finally:
        torch.use_deterministic_algorithms(False)


@ordinary()
def gradients_of_each_sample(device):
    model = mlp(16, 32, 4).to(device)

    def loss_of(weights, x, y):
        return F.cross_entropy(torch.func.functional_call(model, weights, x), y)

    gradients_of = torch.func.vmap(torch.func.grad(loss_of), (None, 0, 0), randomness="different")
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    for x, y in itertools.cycle(labelled(4, 8, 16)):
        gradients = gradients_of(weights, x.to(device), y.to(device))
        yield torch.stack([gradient.flatten(1).norm(dim=1) for gradient in gradients.values()]).norm(dim=0).mean()


@ordinary()
def compiled_encoder(device):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).to(device)
    loss_of = torch.compile(
        lambda x, y: F.cross_entropy(layer(x)[:, 0], y), backend="braid" if device == "braid" else "eager"
    )
    return train(device, optim.AdamW(layer.parameters()), loss_of, labelled(4, 2, 8, 16))


@ordinary()
def serving_each_request_on_a_new_thread(device):
    layers = [nn.Conv1d(4, 8, 3), nn.GELU(), nn.Conv1d(8, 8, 3), nn.Flatten(), nn.Linear(32, 4), nn.Softmax(1)]
    model = nn.Sequential(*layers).to(device).eval()

    @torch.no_grad()
    def serve(request):
        scores = model(request.to(device))
        return (scores @ scores[0]).max().cpu()

    while True:
        with ThreadPoolExecutor(1) as thread:
            yield thread.submit(serve, torch.randn(2, 4, 8)).result()
