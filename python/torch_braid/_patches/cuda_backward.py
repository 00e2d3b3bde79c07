"""Replaces PyTorch's internal assert on backward() through plain "cuda" tensors with its cause and cure."""

from typing import Any

import torch


def explain_cuda_backward() -> None:
    engine_assert, message = torch.ops.braid._cuda_backward_assert_and_message()

    class ExplainingEngine(torch._C._ImperativeEngine):
        def run_backward(self, *arguments: Any, **keywords: Any) -> Any:
            try:
                return super().run_backward(*arguments, **keywords)
            except RuntimeError as error:
                if engine_assert not in str(error):
                    raise
                raise RuntimeError(message) from None

    torch.autograd.Variable._execution_engine = ExplainingEngine()
