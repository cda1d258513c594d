"""The host's look at a finished update: its statistics, or why it failed."""

import math
from typing import TYPE_CHECKING

import torch

from ppo.diagnostics.nan_report import DIVERGED, nan_error
from ppo.errors import NonFiniteError, warn
from ppo.policy.distributions import continuous_stds
from ppo.policy.network import Output
from ppo.rollout.buffer import Rollout
from ppo.rollout.minibatches import Batch
from ppo.system.ranks import TEAM

if TYPE_CHECKING:
    from ppo.trainer import PPO

_SAMPLES_CHECKED = 64  # weights that have blown up show it on any sample
_ROUNDING_KL = {"float32": 1e-6, "tf32": 1e-4, "bfloat16": 1e-2}  # well above what rounding causes


class UpdateReview:
    def __init__(self, agent: "PPO") -> None:
        self._agent = agent
        self._warned_of_ratio = False

    @torch.no_grad()
    def __call__(
        self, rollout: Rollout, epochs: torch.Tensor, results: list[dict[str, torch.Tensor]]
    ) -> dict[str, float]:
        """`epochs` is [epoch, minibatch, sample]; `results` has the steps' results, in order."""
        names = dict.fromkeys(name for result in results for name in result)
        zeros = torch.zeros_like(results[0]["loss/total"])  # for a term that an epoch left out
        columns = [torch.cat([result.get(name, zeros) for result in results]) for name in names]
        log = dict(zip(names, torch.stack(columns).cpu(), strict=True))  # each is [step]
        halted, diverged = log.pop("halted").bool(), log.pop("diverged").bool()
        applied = int((~halted).sum())
        index = min(applied, len(halted) - 1)  # the step that halted, or else the last one
        last = {name: float(column[index]) for name, column in log.items()}
        epoch, minibatch = divmod(index, epochs.shape[1])
        during = (
            f"iteration {self._agent.iteration + 1}, epoch {epoch + 1}, minibatch {minibatch + 1}"
        )

        # No step has seen the result of the last one yet, and it too may have blown up.
        indices = epochs[epoch, minibatch]
        batch = self._agent.samples.select(indices if halted[index] else indices[:_SAMPLES_CHECKED])
        output = self._agent.forward(batch)
        drop = float((batch.old_log_probs - output.log_prob).mean())
        figures = (
            last["loss/total"],
            last["update/gradient_norm"],
            drop,
            float(output.value.sum()),
        )
        suspect = diverged[index] or drop > DIVERGED or not all(map(math.isfinite, figures))
        _raise_on_all_ranks(
            self._diagnose(rollout, batch, output, last, during) if suspect else None
        )

        self._check_first_ratio(float(log["update/approx_kl"][0]))
        metrics = {name: float(column[: index + 1].mean()) for name, column in log.items()}
        metrics["update/epochs"] = applied / epochs.shape[1]
        valid = rollout.valid.flatten()
        returns, values = self._agent.samples.returns[valid], self._agent.samples.old_values[valid]
        if len(returns) > 1 and (variance := float(returns.var())) > 0:
            metrics["update/explained_variance"] = 1 - float((returns - values).var()) / variance
        metrics["policy/entropy"] = float(output.distribution.entropy().mean())
        if stds := continuous_stds(output.distribution):
            metrics["policy/std"] = sum(float(std.mean()) for std in stds) / len(stds)
        return metrics

    def _check_first_ratio(self, kl: float) -> None:
        if kl > _ROUNDING_KL[self._agent.config.run.precision] and not self._warned_of_ratio:
            self._warned_of_ratio = True
            warn(
                f"The probability ratio is not 1 on an update's first minibatch (KL {kl:.2g}), "
                "although no weight has changed. The network gives other outputs when learning "
                "than when acting, as dropout and batch norm do, and clipping will react to that "
                "noise. Remove such layers from the policy."
            )

    @staticmethod
    def _diagnose(
        rollout: Rollout, batch: Batch, output: Output, step: dict[str, float], during: str
    ) -> NonFiniteError | None:
        """A halted step changed nothing, so `output` is what that step saw."""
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
                "ratio": output.ratio,
            },
            {name[5:]: term for name, term in step.items() if name.startswith("loss/")},
            step["update/gradient_norm"],
            envs=(batch.indices % rollout.valid.shape[1]).cpu(),
            steps=rollout.steps.flatten()[batch.indices].cpu(),
            during=during,
        )


def _raise_on_all_ranks(own: NonFiniteError | None) -> None:
    """The diagnosis that names a sample, if any rank has one."""
    found = [(rank, error) for rank, error in enumerate(TEAM.gather(own)) if error is not None]
    if found:
        rank, error = min(found, key=lambda each: each[1].report["env"] is None)
        raise TEAM.agreed(error, rank)
