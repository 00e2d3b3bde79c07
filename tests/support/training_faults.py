"""Random training loops that meet a fault and skip that batch. Importing this does not load Braid."""

import dataclasses
import itertools
import random
import signal
import time

import torch
from torch import nn
from torch.nn import functional as F

WIDTH, TOKENS, CLASSES, STEPS = 8, 10, 4, 7
FAULTS = ("bad token", "bad label", "allocation", "interrupt")
LAYERS = [
    lambda: nn.Linear(WIDTH, WIDTH),
    lambda: nn.BatchNorm1d(WIDTH),
    lambda: nn.LayerNorm(WIDTH),
    lambda: nn.Dropout(0.25),
    nn.Tanh,
    nn.GELU,
]
# A large `eps` keeps Adam from magnifying the rounding of gradients that should be zero.
OPTIMIZERS = [
    lambda parameters, foreach: torch.optim.SGD(parameters, 0.05, foreach=foreach),
    lambda parameters, foreach: torch.optim.SGD(parameters, 0.05, 0.9, weight_decay=0.1, foreach=foreach),
    lambda parameters, foreach: torch.optim.AdamW(parameters, 0.05, eps=1e-2, weight_decay=0.1, foreach=foreach),
    lambda parameters, foreach: torch.optim.RMSprop(parameters, 0.01, eps=1e-2, momentum=0.5, foreach=foreach),
]
TOO_MANY_ELEMENTS = 1 << 48
# A flush handles signals every 0.1 s, and these products take longer than that.
SLOW_PRODUCTS, SLOW_SIZE = 120, 512


def fail_to_allocate(x):
    return x + x.flatten()[:1].expand(TOO_MANY_ELEMENTS).sort().values[0]


def interrupt_a_read(x):
    slow = torch.eye(SLOW_SIZE).to(x.device)
    for _ in range(SLOW_PRODUCTS * (not x.is_cpu)):
        slow = slow @ slow
    signal.setitimer(signal.ITIMER_REAL, 0.02)
    (x.sum() + slow.sum()).item()
    time.sleep(60)


@dataclasses.dataclass
class Loop:
    seed: int

    def __post_init__(self):
        chance = random.Random(self.seed)
        self.fault = FAULTS[self.seed % len(FAULTS)]
        self.layers = chance.choices(LAYERS, k=chance.randint(2, 5))
        self.make_optimizer, self.foreach = chance.choice(OPTIMIZERS), chance.random() < 0.5
        self.bad_steps = chance.sample(range(STEPS), chance.randint(1, 2))
        self.place, self.is_in_backward = chance.randint(0, len(self.layers)), chance.random() < 0.4
        self.batch_sizes = [chance.choice([6, 6, 6, 9]) for _ in range(STEPS)]
        self.steps_per_read, self.clips, self.assigns_data = chance.choice([1, 3, 100]), *chance.choices([0, 1], k=2)
        self.keeps_gradients = chance.random() < 0.3

    def forward(self, model, tokens, is_bad):
        strike = {"allocation": fail_to_allocate, "interrupt": interrupt_a_read}.get(self.fault) if is_bad else None
        x = tokens
        for place, layer in enumerate(model):
            x = layer(x)
            if strike and place == self.place and self.is_in_backward:
                x.register_hook(strike)
            elif strike and place == self.place:
                x = strike(x)
        return x

    def take_step(self, step, model, optimizer, device):
        is_bad = step in self.bad_steps
        tokens, labels = (torch.randint(most, (self.batch_sizes[step],)) for most in (TOKENS, CLASSES))
        if is_bad and self.fault.startswith("bad"):
            (tokens if self.fault == "bad token" else labels)[-1] = TOKENS + step
        optimizer.zero_grad(set_to_none=not self.keeps_gradients)
        loss = F.cross_entropy(self.forward(model, tokens.to(device), is_bad), labels.to(device))
        loss.backward()
        if self.clips:
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        for parameter in model.parameters() if self.assigns_data else ():
            parameter.data = parameter.data.clamp(-1, 1)
        if step % self.steps_per_read == self.steps_per_read - 1:
            loss.item()

    def state_after_training(self, device):
        torch.manual_seed(self.seed)
        layers = nn.Embedding(TOKENS, WIDTH), *(make() for make in self.layers), nn.Linear(WIDTH, CLASSES)
        model, skipped = nn.Sequential(*layers).to(device), []
        optimizer = self.make_optimizer(model.parameters(), self.foreach)
        for step in range(STEPS):
            if self.fault == "allocation":  # it is noticed later than in eager, after more of the step's draws
                torch.manual_seed(step)
            try:
                self.take_step(step, model, optimizer, device)
            except (IndexError, KeyboardInterrupt):
                skipped.append(step)
            except RuntimeError as error:
                assert "allocate" in str(error)
                skipped.append(step)
        assert skipped == sorted(self.bad_steps), f"{self} skipped the steps {skipped}"
        state = {**model.state_dict(), "optimizer": optimizer.state_dict()["state"], "next draw": torch.rand(1)}
        if self.fault == "allocation" and not self.is_in_backward:
            # The layers after it have been called, and their counters need no tensor that failed.
            for place in range(self.place + 1, len(layers)):
                state.pop(f"{place}.num_batches_tracked", None)
            state["next draw"] = 0
        return state


def compare_with_eager(seeds, rounds):
    """Later rounds run on the plans that the earlier ones asked for. Prints how many ops were fused."""
    torch.set_num_threads(1)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for seed, _ in itertools.product(seeds, range(rounds)):
        loop = Loop(seed)
        ours, eagers = loop.state_after_training("braid"), loop.state_after_training("cpu")
        torch.testing.assert_close(ours, eagers, check_device=False, rtol=1e-3, atol=1e-4, msg=f"{loop}: {{}}".format)
        torch.ops.braid._wait_for_compiles()
    print(torch.braid.stats()["ops_fused"])
