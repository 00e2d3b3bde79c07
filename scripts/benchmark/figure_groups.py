"""The programs in the table of figures, and how each group of them is measured.

Groups are whole files of workloads, or one program of each kind, so that no program is there for its result.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from compare import TOLERANCE, Method
from language_workloads import TOKENS_IN_A_STEP

WARM_UP_LIMIT = 90  # seconds, in which torch.compile must compile and take the first steps
STEADY = Method(warmup=3, round=0.3, timeout=WARM_UP_LIMIT)
SLOW_STEPS = replace(STEADY, cold_steps=4)


@dataclass(frozen=True)
class Group:
    title: str
    programs: dict[str, str]  # each with its description
    method: Method | None  # None for whole jobs, which time_jobs.py runs
    backends: tuple[str, ...] = ("braid", "compile")
    units_in_a_step: int = 1  # the table gives the time of one unit


GROUPS = {
    "jobs": Group(
        "Whole jobs, empty cache",
        {
            "chat_batches": "SmolLM2-135M answers prompts",
            "beam_translation": "t5-small, four beams",
            "classifier_finetune": "fine-tunes MiniLM",
            "photo_folder": "segments photos",
            "lstm_text": "trains `nn.LSTM`",
            "mamba_text": "trains Mamba",
            "burgers_pinn": "second derivatives, float64",
            "adaptive_ode": "neural ODE",
            "heston_options": "Monte Carlo",
            "audio_denoise": "spectral gate",
            "graph_batches": "trains a GNN",
            "image_similarity": "SSIM of photos",
            "policy_rollouts": "tiny policy, reads each action",
            "diffusion_samples": "small U-Net",
        },
        method=None,
        backends=("braid",),
    ),
    "steady": Group(
        "Steady steps",
        {
            "black_scholes": "long pointwise chain",
            "heat_stencil": "in-place slices",
            "nbody": "all-pairs forces",
            "mlp_train": "small MLP",
            "custom_rnn_train": "cell in a Python loop",
            "ppo_update": "`torch.distributions`",
            "experts_train": "mixture of experts",
            "gpt2_train": "small GPT-2",
            "resnet_train": "ResNet-18",
            "llama_decode": "tiny Llama, 16 tokens",
            "bert_serve": "small BERT, changing lengths",
            "convnext_infer": "ConvNeXt-Tiny",
        },
        STEADY,
    ),
    "inference": Group(
        "Inference, float32",
        {
            "bert_base_serve": "BERT-base, 32 tokens",
            "vit_infer": "ViT-B/16, one image",
            "resnet50_infer": "ResNet-50, one image",
            "mobilenet_infer": "MobileNetV2, four images",
        },
        replace(SLOW_STEPS, keeps_state=False),
        backends=("braid", "compile", "onnxruntime", "openvino"),
    ),
    "science": Group(
        "Scientific code",
        {
            "lorenz_rk4": "100 small Runge-Kutta steps",
            "selective_scan": "Mamba's recurrence",
            "asian_option": "random draws, `cumsum`",
            "elastic_stress": "3x3 inverses",
            "split_step": "complex FFTs",
            "quantile_mapping": "sort, search, histogram",
            "lstm_gradient": "`nn.LSTM`, with backward",
            "per_sample_gradients": "`vmap(grad(...))`",
        },
        STEADY,
        backends=("braid", "compile", "jax"),
    ),
    "wide": Group(
        "Large intermediates",
        {
            "attention_train": "attention written out",
            "nearest_neighbours": "`cdist`, `topk`",
            "vocabulary_loss": "50,000-word cross-entropy",
        },
        replace(SLOW_STEPS, return_memory=True),
    ),
    "decoding": Group(
        "One token, 0.5B Llama",
        {
            "decode_bf16": "bfloat16 weights",
            "decode_int8": "torchao int8",
            "decode_int4": "torchao packed int4",
        },
        replace(STEADY, cold_steps=1, tolerance=TOLERANCE["bfloat16"], keeps_state=False),
        backends=("braid", "braid-compile", "llama.cpp"),  # Inductor would need minutes for each model
        units_in_a_step=TOKENS_IN_A_STEP,
    ),
    "losses": Group(
        "Nothing to gain",
        {
            "wide_lstm": "width 1,024, batch 256",
            "read_every_op": "`.item()` after each of 100 ops",
        },
        replace(SLOW_STEPS, keeps_state=False),
    ),
}
