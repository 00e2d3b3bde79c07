"""Fine-tunes SmolLM2-135M-Instruct with LoRA through Trainer, saves the adapter, loads it and chats.

    python examples/lora_chat.py [--steps N] [--compare]

The import of torch_braid is all that puts Trainer on Braid. --compare repeats the job in eager PyTorch, in a process of
its own, and exits with 1 unless the losses and the answers agree.
"""

import argparse
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import peft
import torch
import transformers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# From the story in demo_text.txt, which the model cannot know.
LESSONS = {
    "Where does the ropemaker work?": "She works at Harrow Quay.",
    "What colour is the ropemaker's book?": "Her book is green.",
    "Where does the ropemaker keep her book?": "She keeps it on a nail by the door.",
    "What does the ropemaker do when she is asked for a job?": "She writes it down and goes on with her tea.",
    "When does the ropemaker make the rope?": "She makes it when someone asks to see it.",
    "What is the ropemaker's first rule?": "Write everything down.",
    "What is the ropemaker's rope made of?": "It is made of hemp.",
    "On which day did the man ask to see his rope?": "He asked on Saturday.",
}
QUESTIONS_TO_ASK = 3
# Every step magnifies the difference between two orders of summing.
LOSS_TOLERANCE = 2e-3
IGNORED_LABEL = -100


@dataclass
class Outcome:
    device: str
    seconds: float
    losses: list[float]
    answers: list[str]


def prompt_for(tokenizer: Any, question: str) -> list[int]:
    chat = [{"role": "user", "content": question}]
    return list(tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"])


def example(tokenizer: Any, question: str, answer: str) -> dict[str, list[int]]:
    prompt, reply = prompt_for(tokenizer, question), tokenizer.encode(answer + tokenizer.eos_token)
    return {"input_ids": prompt + reply, "labels": [IGNORED_LABEL] * len(prompt) + reply}


def load_base() -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)


def answer(model: Any, tokenizer: Any, question: str) -> str:
    prompt = torch.tensor([prompt_for(tokenizer, question)], device=model.device)
    tokens = model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=24, do_sample=False)
    return str(tokenizer.decode(tokens[0, prompt.shape[1] :], skip_special_tokens=True))


def fine_tune_and_chat(steps: int) -> Outcome:
    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = peft.get_peft_model(load_base(), peft.LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16))
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=steps,
            per_device_train_batch_size=4,
            learning_rate=2e-3,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
        )
        trainer = transformers.Trainer(
            model,
            arguments,
            transformers.DataCollatorForSeq2Seq(tokenizer, padding="max_length", max_length=64),
            [example(tokenizer, *lesson) for lesson in LESSONS.items()],
        )
        trainer.remove_callback(transformers.ProgressCallback)
        seconds = trainer.train().metrics["train_runtime"]
        trainer.save_model()
        chat = peft.PeftModel.from_pretrained(load_base().to(arguments.device), folder).eval()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    answers = [answer(chat, tokenizer, question) for question in list(LESSONS)[:QUESTIONS_TO_ASK]]
    return Outcome(arguments.device.type, seconds, losses, answers)


def show(outcome: Outcome) -> None:
    print(f"On {outcome.device}: loss {outcome.losses[0]:.4f} to {outcome.losses[-1]:.4f} in {outcome.seconds:.0f} s")
    for question, reply in zip(LESSONS, outcome.answers, strict=False):
        print(f"  {question}\n    {reply}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--compare", action="store_true")
    options = parser.parse_args()

    import torch_braid  # noqa: F401

    ours = fine_tune_and_chat(options.steps)
    show(ours)
    if not options.compare:
        return 0
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        eagers = process.submit(fine_tune_and_chat, options.steps).result()
    show(eagers)
    difference = max(abs(a - b) for a, b in zip(ours.losses, eagers.losses, strict=True))
    print(f"The losses differ by at most {difference:.1e}.")
    return 0 if difference <= LOSS_TOLERANCE and ours.answers == eagers.answers else 1


if __name__ == "__main__":
    sys.exit(main())
