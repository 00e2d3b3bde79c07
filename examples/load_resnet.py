"""Saves a ResNet for load_resnet.cpp: python load_resnet.py FOLDER."""

import sys
from pathlib import Path

import torch
import torch_braid  # noqa: F401
import torchvision

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
torch.manual_seed(0)
model = torchvision.models.resnet18().eval()
images = torch.randn(2, 3, 224, 224)
with torch.no_grad():
    logits = model(images)

# Traced with other images than those that the C++ program gets.
torch.braid.trace(model.to("braid"), torch.zeros_like(images, device="braid")).save(folder / "resnet.pt")
images.numpy().tofile(folder / "images.f32")
logits.numpy().tofile(folder / "logits.f32")
