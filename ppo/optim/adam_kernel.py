"""Adam's update of one vector of weights: by torch's fused kernel, or else in plain operations."""

from collections.abc import Callable
from typing import Any

import torch

from ppo.errors import warn
from ppo.system import torch_compat

AdamKernel = Callable[..., None]


def plain_adam(*tensors: list[torch.Tensor], decoupled: bool, **options: Any) -> None:
    """Compute what `torch_compat.fused_adam` does, in public operations that a compiler can merge.

    The gradient is divided by `grad_scale`, and nothing changes if `found_inf` is set.
    """
    (weights,), (gradient,), (mean,), (square,), _, (count,) = tensors
    rate, beta1, beta2, decay = (options[key] for key in ("lr", "beta1", "beta2", "weight_decay"))
    if options.get("grad_scale") is not None:
        gradient = gradient / options["grad_scale"]
    decayed = weights
    if decay and decoupled:
        decayed = weights * (1 - rate * decay)
    elif decay:
        gradient = gradient + decay * weights
    new_mean = beta1 * mean + (1 - beta1) * gradient
    new_square = beta2 * square + (1 - beta2) * gradient * gradient
    scale = (new_square / (1 - beta2**count)).sqrt() + options["eps"]
    new_weights = decayed - rate / (1 - beta1**count) * new_mean / scale
    for old, new in (weights, new_weights), (mean, new_mean), (square, new_square):
        old.copy_(torch.where(options["found_inf"] != 0, old, new))


def choose_adam_kernel() -> AdamKernel:
    """Return the fused kernel if it still computes Adam in this torch, and else `plain_adam`."""
    try:
        for decoupled, skipped in (False, 0.0), (True, 0.0), (False, 1.0):
            fused = _trial_step(torch_compat.fused_adam, decoupled, skipped)
            if not torch.allclose(fused, _trial_step(plain_adam, decoupled, skipped), rtol=1e-4):
                raise ValueError("it gives another result")
    except Exception as error:  # a private function may fail in any way
        cause = str(error).partition("\n")[0]
        warn(f"torch {torch.__version__} has changed its fused Adam ({cause}). Using a slower one.")
        return plain_adam
    return torch_compat.fused_adam


def _trial_step(kernel: AdamKernel, decoupled: bool, skipped: float) -> torch.Tensor:
    """Return a weight and its two moments after one step on made-up numbers."""
    numbers = torch.tensor([1, 3, 0.5, 0.25, 2, 0.1, 4, skipped], dtype=torch.float32, device="cpu")
    weight, gradient, mean, square, count, rate, scale, found_inf = map(torch.clone, numbers)
    tensors: list[list[torch.Tensor]] = [[weight], [gradient], [mean], [square], [], [count]]
    options = {"lr": rate, "beta1": 0.8, "beta2": 0.9, "weight_decay": 0.3, "eps": 0.01}
    kernel(*tensors, decoupled=decoupled, grad_scale=scale, found_inf=found_inf, **options)
    return torch.stack([weight, mean, square])
