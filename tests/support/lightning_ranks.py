"""Trains on two ranks that Lightning starts with the strategy named. Each prints its first draw and its last weight."""

import sys

import lightning
import torch
import torch_braid  # noqa: F401


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def training_step(self, batch):
        self.draw = torch.rand(1, device=self.device).item()
        return (self.weight * (self.global_rank + 1)).sum()

    def on_train_end(self):
        print(
            f"rank {self.global_rank} {self.weight.device.type} {self.draw} {self.weight.item()}\n", end="", flush=True
        )

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1)


if __name__ == "__main__":
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = lightning.Trainer(accelerator="braid", devices=2, strategy=sys.argv[1], max_steps=1, **quiet)
    torch.manual_seed(int(sys.argv[2]))
    trainer.fit(Regression(), torch.utils.data.DataLoader(torch.zeros(2)))
