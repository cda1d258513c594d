"""Cloning a run's demonstrations before its first rollout, with a progress bar and a log."""

from collections.abc import Mapping
from typing import Any

from ppo.assembly.parts import Parts
from ppo.pretraining.cloning import Cloning
from ppo.pretraining.demonstrations import fit_normalizer
from ppo.records.logbook import Logbook
from ppo.records.sinks.terminal import ProgressDisplay


def pretrain(parts: Parts, logbook: Logbook) -> dict[str, Any]:
    """Clone the demonstrations and let go of them. Returns what run.json says of that.

    Under torchrun every rank clones, so that none has to wait, and rank 0's result counts.
    """
    policy, data = parts.policy, parts.demonstrations
    assert data is not None
    fit_normalizer(policy, data)
    cloning = Cloning(policy, data)
    display = _CloningDisplay(cloning, parts.config.run.verbose and parts.ranks.leads)
    losses: dict[str, float] = {}
    display.start({}, 0)
    try:
        for epoch in range(1, cloning.epochs + 1):
            losses = {"loss": cloning.train_epoch(lambda: display.update(cloning.steps_done, {}))}
            if (held_out := cloning.held_out_loss()) is not None:
                losses["held_out_loss"] = held_out
            display.losses = losses
            logbook.write_scalars({f"pretrain/{name}": x for name, x in losses.items()}, epoch)
    finally:
        display.stop()
    parts.ranks.broadcast_from_rank0([*policy.network.parameters(), *policy.network.buffers()])
    display.say(f"Cloned for {cloning.epochs:,} epochs: {_describe(losses)}")
    parts.demonstrations = None
    return {"steps": len(data), "episodes": len(data.episodes), "epochs": cloning.epochs, **losses}


class _CloningDisplay(ProgressDisplay):
    """Shows the epoch and the latest `losses`."""

    def __init__(self, cloning: Cloning, enabled: bool) -> None:
        super().__init__(cloning.total_steps, enabled)
        self._cloning = cloning
        self.losses: Mapping[str, float] = {}

    def _status(self) -> str:
        epochs = self._shown_step // self._cloning.steps_per_epoch
        return f"cloning  {epochs:,}/{self._cloning.epochs:,} epochs  {_describe(self.losses)}"


def _describe(losses: Mapping[str, float]) -> str:
    labels = {"loss": "loss", "held_out_loss": "held-out loss"}
    return ", ".join(f"{labels[name]} {value:.4g}" for name, value in losses.items())
