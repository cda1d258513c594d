"""The host's look at a finished update: its statistics, or why it failed."""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from ppo.diagnostics.nan_report import DIVERGED, nan_error
from ppo.errors import NonFiniteError, warn
from ppo.policy.distributions import Bernoulli, Categorical, Distribution, continuous_stds, parts_of
from ppo.policy.network import Output
from ppo.rollout.advantages import explained_variance
from ppo.rollout.buffer import Rollout
from ppo.rollout.minibatches import Batch
from ppo.system.ranks import Ranks
from ppo.update.progress import Progress

Forward = Callable[[Batch], Output]

_SAMPLES_CHECKED = 64  # weights that have blown up show it on any sample
_LEAST_LEGAL_LOGIT = -1e7  # a mask puts an action's logit far below this
_ROUNDING_KL = {"float32": 1e-6, "tf32": 1e-4, "bfloat16": 1e-2}  # well above what rounding causes


class UpdateReview:
    """Turns the results of an update's steps into metrics, or into a NonFiniteError."""

    def __init__(self, precision: str, progress: Progress, ranks: Ranks) -> None:
        self._rounding_kl = _ROUNDING_KL[precision]
        self._progress, self._ranks = progress, ranks
        self._warned_of_ratio = False

    @torch.no_grad()
    def __call__(
        self,
        forward: Forward,
        rollout: Rollout,
        samples: Batch,
        epochs: torch.Tensor,
        results: list[dict[str, torch.Tensor]],
    ) -> dict[str, float]:
        """Review an update. `epochs` is [epoch, minibatch, sample], and `results` is in order."""
        log = _joined(results)
        halted, diverged = log.pop("halted"), log.pop("diverged")
        applied = len(halted) - int(np.count_nonzero(halted))
        index = min(applied, len(halted) - 1)  # the step that halted, or else the last one
        last = {name: float(column[index]) for name, column in log.items()}
        epoch, minibatch = divmod(index, epochs.shape[1])

        # No step has seen the result of the last one yet, and it too may have blown up.
        indices = epochs[epoch, minibatch]
        batch = samples.select(indices if halted[index] else indices[:_SAMPLES_CHECKED])
        output = forward(batch)
        drop = float((batch.old_log_probs - output.log_prob).mean())
        figures: tuple[float, ...] = (
            last["loss/total"],
            last["update/gradient_norm"],
            drop,
            float(output.value.sum()),
        )
        figures += tuple(float(values.sum()) for values in output.critic_values.values())
        error = None
        if diverged[index] or drop > DIVERGED or not all(map(math.isfinite, figures)):
            iteration = self._progress.iteration + 1
            during = f"iteration {iteration}, epoch {epoch + 1}, minibatch {minibatch + 1}"
            error = _diagnose(rollout, batch, output, last, during)
        self._raise_on_all_ranks(error)

        if rollout.earlier_log_probs is None:  # or else some ratios rightly differ from 1
            self._check_first_ratio(float(log["update/approx_kl"][0]))
        means = np.array(list(log.values()))[:, : index + 1].mean(1)
        metrics = dict(zip(log, means.tolist(), strict=True))
        metrics["update/epochs"] = applied / epochs.shape[1]
        fit = explained_variance(samples.old_values, samples.returns, rollout.valid)
        if fit is not None:
            metrics["update/explained_variance"] = fit
        metrics["policy/entropy"] = float(output.distribution.entropy().mean())
        if (share := _entropy_share(output.distribution)) is not None:
            metrics["policy/entropy_share"] = share
        if stds := continuous_stds(output.distribution):
            metrics["policy/std"] = sum(float(std.mean()) for std in stds) / len(stds)
        return metrics

    def _check_first_ratio(self, kl: float) -> None:
        if kl > self._rounding_kl and not self._warned_of_ratio:
            self._warned_of_ratio = True
            warn(
                f"The probability ratio is not 1 on an update's first minibatch (KL {kl:.2g}), "
                "although no weight has changed. The network gives other outputs when learning "
                "than when acting, as dropout and batch norm do, and clipping will react to that "
                "noise. Remove such layers from the policy."
            )

    def _raise_on_all_ranks(self, error: NonFiniteError | None) -> None:
        """If any rank has an error, raise it on all of them. One that names a sample goes first."""
        found = {rank: sent for rank, sent in enumerate(self._ranks.gather(error)) if sent}
        if found:
            rank = min(found, key=lambda rank: found[rank].report["env"] is None)
            raise self._ranks.mark_known_to_all(found[rank], rank)


def _joined(results: list[dict[str, torch.Tensor]]) -> dict[str, NDArray[np.float64]]:
    """Join the epochs' results into one array of shape [step] per name."""
    joined = results[0]
    if len(results) > 1:
        names = dict.fromkeys(name for result in results for name in result)
        zeros = torch.zeros_like(joined["loss/total"])  # for a term that an epoch left out
        joined = {x: torch.cat([result.get(x, zeros) for result in results]) for x in names}
    columns = torch.stack(list(joined.values())).cpu().double().numpy()
    return dict(zip(joined, columns, strict=True))


def _entropy_share(distribution: Distribution) -> float | None:
    """Return the entropy of the discrete choices, over that of choosing uniformly among the legal.

    It is None if there is nothing to choose.
    """
    entropy = most = 0.0
    for part in parts_of(distribution).values():
        if isinstance(part, Categorical):
            most += float((part.logits > _LEAST_LEGAL_LOGIT).sum(-1).clamp(min=1).log().sum())
        elif isinstance(part, Bernoulli):
            most += part.logits.numel() * math.log(2)
        else:
            continue
        entropy += float(part.entropy().sum())
    return entropy / most if most else None


def _diagnose(
    rollout: Rollout, batch: Batch, output: Output, step: dict[str, float], during: str
) -> NonFiniteError | None:
    """Find the first bad value of a step. A halted step changed nothing, so it saw `output`."""
    losses = {
        name.removeprefix("loss/"): term for name, term in step.items() if name.startswith("loss/")
    }
    return nan_error(
        {
            "state": batch.states,
            "action": batch.actions,
            "old log-probability": batch.old_log_probs,
            "old value": batch.old_values,
            "advantage": batch.advantages,
            "return": batch.returns,
            "new log-probability": output.log_prob,
            "value": output.value,
            **{f"value/{name}": values for name, values in output.critic_values.items()},
            "ratio": output.ratio,
        },
        losses,
        step["update/gradient_norm"],
        envs=(batch.indices % rollout.valid.shape[1]).cpu(),
        steps=rollout.steps.flatten()[batch.indices].cpu(),
        during=during,
        agents=rollout.agents,
    )
