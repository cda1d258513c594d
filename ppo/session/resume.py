"""Opening a run to go on with it."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ppo.assembly.parts import Parts
from ppo.config.defaults.handover import with_warmup_for_new_budget
from ppo.config.keys import Config
from ppo.config.loading import Overrides, load_config, load_run_config
from ppo.config.policy_keys import require_same_policy
from ppo.config.schedule_keys import is_trainable
from ppo.config.traits import FixedOnceBegun, keys_with, value_at
from ppo.errors import ConfigError
from ppo.policy.loading import load_weights, saved_policies
from ppo.records.checkpoints import checkpoint_path, is_shared_folder, load_checkpoint
from ppo.records.run_folder import RunFolder
from ppo.session.checkpointer import state_of_rank
from ppo.system.ranks import Ranks


@dataclass
class SavedRun:
    """A run that is being resumed."""

    config: Config  # that it was trained with so far
    checkpoint: dict[str, Any] | None  # None if it was killed before its first
    fell_back: bool  # from a damaged `last`
    folder: RunFolder | None = None  # rank 0 alone holds it

    @property
    def arguments(self) -> dict[str, Any] | None:
        """The saved form of the arguments that the agent's constructor was given, if known."""
        if self.checkpoint is None:
            return None
        arguments: dict[str, Any] | None = self.checkpoint["training"]["attributes"]["arguments"]
        return arguments

    @property
    def keeps_old_optimizer(self) -> bool:
        """Whether the run began in checkpoint format 2, when nested modules did not learn."""
        return self.checkpoint is not None and self.checkpoint["training"]["keeps_old_optimizer"]

    def restore_policy(self, parts: Parts) -> None:
        """Restore the weights and the counters. The rest waits until training begins."""
        if self.checkpoint is not None:
            _refuse_changed_settings(parts, self.checkpoint)
            load_weights(parts.policy, self.checkpoint)
            for own in parts, *parts.fellows:
                own.progress.steps = self.checkpoint["training"]["steps"]
                own.progress.iteration = self.checkpoint["training"]["iteration"]
            parts.evaluator.restore(self.checkpoint["training"])
            if state_of_rank(self.checkpoint, parts.ranks)["env_changes"]["changes"]:
                parts.training_envs.latest_at_resume = parts.training_envs.log.latest


@contextmanager
def opening_run(
    run: str | os.PathLike[str], overrides: Overrides, ranks: Ranks
) -> Iterator[tuple[Config, SavedRun]]:
    """Lock a run's folder, and give the config to go on with. If the block fails, unlock it."""
    path = Path(run).expanduser()
    with ExitStack() as on_failure:
        folder = None
        if ranks.leads:  # the others need not see the run's folder
            folder = _lock(path)
            on_failure.callback(folder.release)
        config, saved = ranks.from_rank0(lambda: _read(path, overrides))
        saved.folder = folder
        yield config, saved
        on_failure.pop_all()


def _lock(path: Path) -> RunFolder:
    if path.is_file():
        raise ConfigError(
            f"{path} is a file. Resume a run's folder, or start a new run from this file with "
            "run.init_from"
        )
    if is_shared_folder(path):
        raise ConfigError(
            f"{path} holds a shared policy, and no run to resume. Start a new run from it with "
            "run.init_from"
        )
    if not _has_checkpoint(path) and (not (path / "config.yaml").is_file() or _has_trained(path)):
        load_checkpoint(path, "last")  # raises the error that says what is missing
    return RunFolder(path)


def _read(path: Path, overrides: Overrides) -> tuple[Config, SavedRun]:
    source, checkpoint = load_checkpoint(path, "last") if _has_checkpoint(path) else (path, None)
    saved = {} if checkpoint is None else checkpoint["config"]
    before = load_config(saved) if saved else load_run_config({}, path / "config.yaml", [])
    unmigrated = None if checkpoint is None else checkpoint.get("unmigrated_config")
    config = load_run_config(saved, path / "config.yaml", overrides, unmigrated)
    with config.origin.locating():
        _refuse_changes(config, before)
    if checkpoint is None:  # it begins again, and that includes run.init_from
        config.origin.resuming = False
        config = config.replace("run", dir=None)
    elif checkpoint["training"]["steps"] == 0:  # as a converted run, or a clone alone
        config = with_warmup_for_new_budget(config, before)
    return config, SavedRun(before, checkpoint, fell_back=source.name == "previous.pt")


def _has_checkpoint(path: Path) -> bool:
    return any(checkpoint_path(path, name).exists() for name in ("last", "previous"))


def _has_trained(path: Path) -> bool:
    """Return whether starting again would wipe results whose checkpoints someone has removed."""
    results = path / "results.csv"
    return results.is_file() and results.read_bytes().count(b"\n") > 1


def _refuse_changed_settings(parts: Parts, checkpoint: dict[str, Any]) -> None:
    """Refuse what `env.agents.settings` would change in the trained policies of a game."""
    saved = {
        entry["seat"]["name"]: entry for entry in saved_policies(checkpoint) if "seat" in entry
    }
    for name, policy in parts.policy.players.items():
        try:
            if name in saved:
                _refuse_changes(policy.config, load_config(saved[name]["config"]))
        except ConfigError as error:
            raise ConfigError(error.message, f"env.agents.settings.{name}.{error.key}") from None


def _refuse_changes(config: Config, before: Config) -> None:
    require_same_policy(config, before)
    stds = config.ppo.std, before.ppo.std
    if stds[0] != stds[1] and any(std is not None and is_trainable(std) for std in stds):
        raise ConfigError("a trainable std is part of the policy, which is trained", "ppo.std")
    feeds = [{n: critic.info_key for n, critic in c.ppo.critics.items()} for c in (config, before)]
    if feeds[0] != feeds[1]:
        raise ConfigError(
            "the critics and their info keys cannot change once a run has begun. Start a new run "
            "from this one, with run.init_from",
            "ppo.critics",
        )
    for key in keys_with(FixedOnceBegun):
        if value_at(config, key) not in (None, value_at(before, key)):
            raise ConfigError("cannot change once a run has begun", key)
