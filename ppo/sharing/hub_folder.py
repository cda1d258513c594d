"""Writing a policy, its config, its score and a video into one folder."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from ppo.config.keys import Config
from ppo.config.loading import config_text
from ppo.config.traits import IsFile, keys_with
from ppo.config.value_types import without_secrets
from ppo.errors import ConfigError, warn
from ppo.evaluation.games import evaluator_class
from ppo.evaluation.video import record_clip
from ppo.exporting.writing import ExportOptions, export_policy
from ppo.policy.loading import load_with_overrides, policy_to_data
from ppo.policy.policy import Policy
from ppo.records.atomic import write_atomically, writing
from ppo.records.checkpoints import SHARED_POLICY, write_checkpoint_file
from ppo.records.run_folder import write_json
from ppo.sharing.model_card import CONFIG, RESULTS, VIDEO, Card, card_text
from ppo.system.seeding import Stream, derive_seed
from ppo.system.waiting import Waits

_VIDEO_SIDE = 480  # pixels


def write_hub_folder(
    saved: dict[str, Any],
    overrides: Sequence[str],
    folder: Path,
    *,
    checkpoint: str,
    episodes: int | None,
    format: str,
    options: ExportOptions,
    video: bool,
    license: str | None,
) -> Card:
    """Write the policy of the checkpoint `saved` to a new folder, whole or not at all."""
    policy, config = load_with_overrides(saved, overrides)
    if policy.seat is not None and (policy.player is not None or policy.seat.knows_identity):
        raise ConfigError(
            "this run's agents need an exported file each, and a shared folder has one. Write them "
            "with ppo export --player"
        )
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        workspace = tempfile.TemporaryDirectory(prefix=".ppo-share-", dir=folder.parent)
    with workspace, config.origin.locating():
        (draft := Path(workspace.name, "draft")).mkdir()
        export = f"policy.{format}"
        _, *usage = export_policy(policy, draft / export, format, options)
        waits = Waits.on_stream(2, config.env.quiet)
        with closing(evaluator_class(policy)(policy, config, waits=waits)) as evaluator:
            evaluator.restore(saved["training"])
            result = evaluator.test(episodes)
        card = Card(
            config=_for_the_public(evaluator.config, []),
            result=result,
            steps=saved["training"]["steps"],
            checkpoint=checkpoint,
            export=export,
            usage=[line.replace(str(draft / "policy"), "policy") for line in usage],
            has_video=video and _write_video(policy, config, draft / VIDEO),
            license=license,
        )
        secrets: list[str] = []
        _write_policy(policy, _for_the_public(config, secrets), saved["training"], draft)
        if secrets:
            warn(f"These seem to be secrets, and are shared as null: {', '.join(secrets)}.")
        write_json(draft / RESULTS, result.to_dict())
        write_atomically(draft / "README.md", card_text(card).encode())
        with writing(folder):
            folder.mkdir(exist_ok=True)
            for file in draft.iterdir():
                file.rename(folder / file.name)
    return card


def _write_video(policy: Policy, config: Config, path: Path) -> bool:
    """Film the first test episode, and return whether the env could be drawn."""
    try:
        clip = record_clip(
            policy, config, None, derive_seed(config.run.seed, Stream.TEST), _VIDEO_SIDE
        )
    except ConfigError as error:
        warn(f"There is no video, since {error}. --no-video does not try.")
        return False
    write_atomically(path, clip.gif())
    return True


def _write_policy(policy: Policy, config: Config, training: dict[str, Any], folder: Path) -> None:
    """Write the config, and a checkpoint without the optimizer, the envs or a subclass's state."""
    write_atomically(folder / CONFIG, config_text(config).encode())
    kept = {name: training[name] for name in ("steps", "iteration", "episode_cap")}
    data = {"config": config.model_dump(), "training": kept | {"best": None}}
    write_checkpoint_file(folder / SHARED_POLICY, policy_to_data(policy) | data)


def _for_the_public(config: Config, secrets: list[str]) -> Config:
    """Drop this machine's folders, the trackers, and the secrets, whose keys `secrets` gets."""
    data = config.model_dump()
    for section in "env", "eval", "options":
        data[section] = without_secrets(data[section], section, secrets)
    data["python_path"] = []
    data["run"] |= {"dir": None, "working_dir": None, "loggers": []}
    for key in *keys_with(IsFile), "run.init_from", "eval.opponent":
        *sections, name = key.split(".")
        holder = data
        for section in sections:
            holder = holder[section]
        if isinstance(holder[name], str) and Path(holder[name]).is_absolute():
            holder[name] = Path(holder[name]).name
    return Config.model_validate(data)
