"""What figures.py loads once, in the fork server from which every measured process starts. Braid is not among it."""

import gc
import importlib

from torch._inductor.cpu_vec_isa import pick_vec_isa

MODULES = ["torch._inductor.compile_fx", "torchvision", "torchao.quantization", "transformers.generation.utils"]
MODULES += [f"transformers.models.{name}.modeling_{name}" for name in ("bert", "gpt2", "llama", "mamba", "t5", "vit")]

for module in MODULES:
    importlib.import_module(module)
pick_vec_isa()  # Inductor compiles and runs programs to learn what the processor has, which is no cost of a workload
gc.freeze()  # so that a program's garbage collections do not walk through libraries that it would not have imported
