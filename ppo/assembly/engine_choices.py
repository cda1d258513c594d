"""Choosing an engine for each of a run's steps."""

import math
from dataclasses import replace
from typing import NamedTuple

from ppo.assembly.hardware import Hardware
from ppo.config.keys import Config
from ppo.engines.choice import (
    ACTIONS_WORTH_COMPILING,
    EAGER,
    ROLLOUTS_WORTH_COMPILING,
    STEPS_WORTH_COMPILING,
    EngineChoice,
    choose_engine,
)


class EngineChoices(NamedTuple):
    """The engines of the minibatch step, of acting, of scoring a rollout and of validation."""

    updating: EngineChoice
    acting: EngineChoice
    scoring: EngineChoice
    validating: EngineChoice


def choose_engines(config: Config, hardware: Hardware, work: int, ranks: int) -> EngineChoices:
    """Choose by how often the run takes each step. `work` is the multiply-adds of one sample."""
    run, ppo = config.run, config.ppo

    def choose(per_iteration: int, samples: int, worth: int) -> EngineChoice:
        return choose_engine(
            run.engine,
            hardware.device,
            run.precision,
            calls=config.iterations * per_iteration,
            work=work * samples,
            samples=samples,
            ranks=ranks,
            worth_compiling=worth,
        )

    minibatches = ppo.epochs * math.ceil(config.rollout_size / ppo.minibatch_size)
    updating = choose(minibatches, ppo.minibatch_size, STEPS_WORTH_COMPILING)
    if hardware.acting_device != hardware.device:  # it acts from a CPU copy of the network
        return EngineChoices(updating, EAGER, EAGER, EAGER)
    acting = choose(ppo.rollout_steps, config.env.num_envs, ACTIONS_WORTH_COMPILING)
    scorings = ppo.epochs if ppo.recompute_advantages else 1
    scoring = choose(scorings, config.rollout_size, ROLLOUTS_WORTH_COMPILING)

    def only_if_fused(choice: EngineChoice) -> EngineChoice:
        """For a step that takes so little of the run that only a quick build repays it."""
        return (
            replace(choice, required=False, alternatives=())
            if choice.name == updating.name == "fused"
            else EAGER
        )

    return EngineChoices(updating, acting, only_if_fused(scoring), validating=only_if_fused(acting))
