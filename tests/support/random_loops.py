"""Random loops of exact arithmetic, compared with eager bit for bit. Run as a script, with default settings.

Their counts change, they end early, one iteration differs, and they keep state in place and behind views.
"""

import json
import random
import sys

import torch
import torch_braid  # noqa: F401

ROWS, COLUMNS, MOST_STEPS = 8, 24, 120
LIMIT = 64  # whole numbers up to this keep every product and sum exact


def update_in_place(state, a, b, c, t):
    state[a].add_(state[b]).clamp_(-LIMIT, LIMIT)


def update_a_row(state, a, b, c, t):
    state[a][t % ROWS] = state[b][(t + 1) % ROWS] - state[c][0]


def rebind(formula):
    def statement(state, a, b, c, t):
        state[a] = formula(state[b], state[c], t, state).clamp(-LIMIT, LIMIT)

    return statement


def share_memory(state, a, b, c, t):
    state[a] = state[b].view_as(state[b])


def write_history(state, a, b, c, t):
    state["history"][t] = state[a]


def keep(state, a, b, c, t):
    state["kept"].append(state[a] if t % 2 else state[a] * 2)


STATEMENTS = [
    update_in_place,
    update_a_row,
    share_memory,
    write_history,
    keep,
    rebind(lambda b, c, t, state: b * c - t),
    rebind(lambda b, c, t, state: b + state["inputs"][:, t]),
    rebind(lambda b, c, t, state: (b @ state["weight"]).remainder(7) - c),
    rebind(lambda b, c, t, state: torch.where(b > c, b - c.sum(1, keepdim=True), c.roll(1, 0))),
    rebind(lambda b, c, t, state: b.cumsum(1) - c.amax(0)),
    rebind(lambda b, c, t, state: b + (state["inputs"][:, t % 2] * 2).sort().values - c.sort().values),
    rebind(lambda b, c, t, state: b + torch.randint_like(c, 5)),
]
VARIABLES = "xyz"


def run_loop(seed, count, device):
    draw = random.Random(seed)
    torch.manual_seed(seed)

    def whole_numbers(*sizes):
        return torch.randint(-3, 4, sizes).float().to(device)

    def statement():
        return draw.choice(STATEMENTS), [draw.choice(VARIABLES) for _ in range(3)]

    state = {name: whole_numbers(ROWS, COLUMNS) for name in VARIABLES}
    state |= {"inputs": whole_numbers(ROWS, MOST_STEPS, COLUMNS), "weight": whole_numbers(COLUMNS, COLUMNS)}
    state |= {"history": whole_numbers(MOST_STEPS, ROWS, COLUMNS), "kept": []}
    body, once, odd_step = [statement() for _ in range(draw.randint(2, 8))], statement(), draw.randrange(MOST_STEPS)
    may_end_early = draw.random() < 0.5
    for t in range(count):
        for function, names in body + [once] * (t == odd_step):
            function(state, *names, t)
        if may_end_early and t % 50 == 49 and state["x"].sum().item() % 2 == 0:
            break
    return [tensor.cpu() for tensor in (*(state[name] for name in VARIABLES), state["history"], *state["kept"])]


def main():
    first_seed, seeds = map(int, sys.argv[1:])
    for seed in range(first_seed, first_seed + seeds):
        for count in random.Random(seed).sample(range(MOST_STEPS // 2, MOST_STEPS), 12):
            pairs = zip(run_loop(seed, count, "braid"), run_loop(seed, count, "cpu"), strict=True)
            assert all(ours.equal(eagers) for ours, eagers in pairs), f"seed {seed} with {count} iterations"
    print(json.dumps(torch.braid.stats()))


if __name__ == "__main__":
    main()
