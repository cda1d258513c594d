"""The files that an agent writes on request: its policy, an export and a video.

Only a video in borrowed training envs disturbs the training. Under torchrun, rank 0 alone writes.
"""

import dataclasses
from os import PathLike
from pathlib import Path

from ppo.assembly.parts import Parts
from ppo.errors import PPOError
from ppo.evaluation.video import FILE_SIDE, film, record_clip
from ppo.exporting.writing import ExportOptions, export_policy
from ppo.records.atomic import output_path, write_atomically
from ppo.records.checkpoints import write_checkpoint_file
from ppo.session.checkpointer import Checkpointer
from ppo.system.seeding import Stream, derive_seed


def save_policy(parts: Parts, name: str | PathLike[str]) -> Path:
    """Write the policy as a checkpoint that holds no more than a run's `best` does."""
    path = output_path(name)
    training = {
        "steps": parts.progress.steps,
        "iteration": parts.progress.iteration,
        "best": None,
        "episode_cap": dataclasses.asdict(parts.evaluator.episode_cap),
    }
    checkpoint = Checkpointer(parts.policy, [], parts.ranks).checkpoint(training)
    if checkpoint is None:
        raise PPOError(f"{path} is not written: the policy's weights are not finite.")
    if parts.ranks.leads:
        write_checkpoint_file(path, checkpoint)
    return path


def export(
    parts: Parts,
    name: str | PathLike[str],
    format: str | None,
    options: ExportOptions,
    player: str | None,
) -> Path:
    """Write the policy as `ppo export` does."""
    path = output_path(name)
    if parts.ranks.leads:
        export_policy(parts.policy.playing(player), path, format, options)
    return path


def record_video(
    parts: Parts, name: str | PathLike[str], seed: int | None, deterministic: bool
) -> Path:
    """Write the first episode of a test as a GIF."""
    path, evaluator = output_path(name, ".gif"), parts.evaluator
    if not parts.ranks.leads:
        return path
    seed = derive_seed(parts.config.run.seed if seed is None else seed, Stream.TEST)
    config, settings = evaluator.config, (seed, FILE_SIDE, deterministic)
    with parts.hardware.in_use():
        if evaluator.borrowed is not None:
            clip = film(evaluator, config, *settings)
        else:
            evaluator.close()  # the env that draws takes the place of its envs
            clip = record_clip(evaluator.policy, config, evaluator.source, *settings)
    write_atomically(path, clip.gif())
    return path
