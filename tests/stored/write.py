"""Writes what users store into the folder that is named. Run it with the Braid of a release, on the CPU target."""

import sys
from pathlib import Path

import torch
import torch_braid

folder = Path(sys.argv[1])
folder.mkdir()
grid = torch.arange(6.0).view(2, 3).to("braid") * 2
torch.manual_seed(5)
generator = torch.Generator("braid").manual_seed(6)
for source in (None, generator):
    torch.randn(3, device="braid", generator=source)  # an odd number leaves a cached value in the state
checkpoint = {"grid": grid, "row": grid[1], "state": torch.braid.get_rng_state(), "own state": generator.get_state()}
checkpoint["next draws"] = [torch.randn(5, device="braid", generator=source).cpu() for source in (None, generator)]
torch.save(checkpoint, folder / "checkpoint.pt")
torch.braid.trace(lambda x: (x @ grid).relu() + 1, torch.ones(4, 2).to("braid")).save(folder / "archive.pt")

if (Path(torch_braid.__file__).parent / "_adapters").exists():
    import transformers

    trainer = transformers.Trainer(torch.nn.Linear(1, 1), transformers.TrainingArguments(folder, report_to="none"))
    torch.braid.set_rng_state(checkpoint["state"])
    trainer._save_rng_state(folder)
    (folder / "rng_state.pth").unlink()  # that one is Trainer's own format
