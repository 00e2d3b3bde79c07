"""Programs on tables, graphs, rewards and fields."""

import copy

import torch
from torch import distributions, nn, optim
from torch.nn import functional as F

from support.ordinary.common import CHECKS_HOLD, labelled, mlp, ordinary, train


@ordinary(CHECKS_HOLD)
def variational_autoencoder(device):
    encode, decode = mlp(20, 16, 8).to(device), mlp(4, 16, 20).to(device)

    def loss_of(x):
        mean, spread = encode(x).chunk(2, 1)
        code = distributions.Normal(mean, F.softplus(spread))
        divergence = distributions.kl_divergence(code, distributions.Normal(0.0, 1.0)).sum()
        return F.binary_cross_entropy_with_logits(decode(code.rsample()), x, reduction="sum") + divergence

    return train(device, optim.Adam([*encode.parameters(), *decode.parameters()]), loss_of, [(torch.rand(8, 20),)])


@ordinary(CHECKS_HOLD)
def policy_gradient(device):
    policy = mlp(4, 16, 3).to(device)

    def loss_of(states, rewards):
        choice = distributions.Categorical(logits=policy(states))
        returns = rewards.flip(0).cumsum(0).flip(0)
        return -(choice.log_prob(choice.sample()) * (returns - returns.mean()) / returns.std()).sum()

    return train(device, optim.Adam(policy.parameters()), loss_of, [(torch.randn(16, 4), torch.rand(16))])


@ordinary()
def q_learning_with_a_target_network(device):
    online = mlp(4, 16, 3).to(device)
    target, memory = copy.deepcopy(online).eval(), torch.randn(100, 9, device=device)

    def loss_of(rows, actions):
        state, following, reward = memory[rows].split([4, 4, 1], 1)
        with torch.no_grad():
            wanted = reward + 0.99 * target(following).max(1, keepdim=True).values
        return F.smooth_l1_loss(online(state).gather(1, actions), wanted)

    batches = [(torch.randperm(100)[:16], torch.randint(3, (16, 1)))]
    for loss in train(device, optim.AdamW(online.parameters(), amsgrad=True), loss_of, batches):
        target.load_state_dict(
            {name: target.state_dict()[name].lerp(x, 0.005) for name, x in online.state_dict().items()}
        )
        yield loss


@ordinary()
def recommender_with_bags(device):
    bags, top = nn.EmbeddingBag(200, 8).to(device), mlp(8, 16, 1).to(device)
    batches = [(torch.randint(200, (30,)), torch.tensor([0, 4, 11, 20]), torch.rand(4, 1))]

    def loss_of(items, offsets, clicks):
        return F.binary_cross_entropy_with_logits(top(bags(items, offsets)), clicks)

    return train(device, optim.Adagrad([*bags.parameters(), *top.parameters()]), loss_of, batches)


@ordinary()
def graph_attention(device):
    project, score = mlp(8, 8).to(device), nn.Linear(16, 1).to(device)

    def loss_of(x, edges, labels):
        h, (source, sink) = project(x), edges
        logits = F.leaky_relu(score(torch.cat([h[source], h[sink]], 1)))[:, 0]
        largest = logits.new_zeros(len(x)).scatter_reduce(0, sink, logits.detach(), "amax", include_self=False)
        weights = (logits - largest[sink]).exp()
        weights = F.dropout(weights / weights.new_zeros(len(x)).scatter_add(0, sink, weights)[sink], 0.6)
        return F.cross_entropy(torch.zeros_like(h).index_add(0, sink, h[source] * weights[:, None]), labels)

    batches = [(torch.randn(20, 8), torch.randint(20, (2, 60)), torch.randint(8, (20,)))]
    return train(device, optim.Adam([*project.parameters(), *score.parameters()], weight_decay=5e-4), loss_of, batches)


@ordinary({4: 5})  # how many tokens an expert gets
def mixture_of_experts(device):
    router, experts = nn.Linear(8, 2).to(device), nn.ModuleList([mlp(8, 16, 8) for _ in range(2)]).to(device)

    def loss_of(x, _labels):
        weight, choice = router(x).softmax(1).max(1)
        out = torch.zeros_like(x)
        for number, expert in enumerate(experts):
            (rows,) = torch.where(choice == number)
            out[rows] = expert(x[rows]) * weight[rows, None]
        return F.l1_loss(out, x)

    return train(device, optim.Adam([*router.parameters(), *experts.parameters()]), loss_of, labelled(2, 12, 8))


@ordinary()
def contrastive_pairs(device):
    encode, temperature = mlp(12, 16, 8).to(device), torch.zeros((), device=device, requires_grad=True)

    def loss_of(x):
        left, right = (F.normalize(encode(x + 0.1 * torch.randn_like(x))) for _ in range(2))
        agreement = F.cross_entropy(left @ right.T * temperature.exp(), torch.arange(len(x), device=device))
        return agreement + F.triplet_margin_loss(left, right, right.roll(1, 0)) + torch.cdist(left, right).mean()

    return train(device, optim.Rprop([*encode.parameters(), temperature]), loss_of, [(torch.randn(8, 12),)])


@ordinary()
def gaussian_process(device):
    scales = torch.zeros(2, device=device, dtype=torch.float64, requires_grad=True)

    def loss_of(x, y):
        kernel = (-(x - x.T).square() * scales[0].exp()).exp() + scales[1].exp() * torch.eye(len(x), device=device)
        factor = torch.linalg.cholesky(kernel)
        return torch.linalg.solve_triangular(factor, y, upper=False).square().sum() / 2 + factor.diag().log().sum()

    return train(
        device, optim.Adam([scales], 0.1), loss_of, [(torch.rand(12, 1).double(), torch.randn(12, 1).double())]
    )


@ordinary()
def fourier_layer(device):
    weight = torch.randn(4, 4, 5, dtype=torch.complex64).to(device).requires_grad_()

    def loss_of(x, _labels):
        modes = torch.einsum("bim,iom->bom", torch.fft.rfft(x)[..., :5], weight)
        return F.mse_loss(F.gelu(torch.fft.irfft(modes, 32)), x)

    return train(device, optim.Adam([weight]), loss_of, labelled(2, 2, 4, 32))


@ordinary()
def differential_equation_by_second_gradients(device):
    field = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1)).to(device)

    def loss_of(points):
        x = points.clone().requires_grad_()
        (slope,) = torch.autograd.grad(field(x).sum(), x, create_graph=True)
        (curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
        return (curvature + x.sin()).square().mean()

    return train(device, optim.Adam(field.parameters()), loss_of, [(torch.rand(32, 1),)])


@ordinary(replays=False)  # It branches on what it reads.
def regression_by_lbfgs(device):
    model, x, y = nn.Linear(6, 1).to(device), torch.randn(20, 6).to(device), torch.randn(20, 1).to(device)
    optimizer = optim.LBFGS(model.parameters(), max_iter=3)

    def closure():
        optimizer.zero_grad()
        loss = F.huber_loss(model(x), y)
        loss.backward()
        return loss

    while True:
        yield optimizer.step(closure).detach()
