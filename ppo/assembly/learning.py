"""Building the part that takes gradient steps, once the optimizer exists."""

from collections.abc import Callable

from torch import nn
from torch.optim import Optimizer

from ppo.assembly.parts import Parts
from ppo.engines.choice import EngineChoice
from ppo.engines.loop import RowLoop, RowStep
from ppo.engines.table import ENGINES, FALLBACK
from ppo.errors import ConfigError
from ppo.optim.flat_adam import gradient_step_for
from ppo.optim.learning_rate import LearningRates
from ppo.optim.split_step import SplitStep
from ppo.optim.weight_decay import WeightDecay
from ppo.subclassing.modules import AgentModules
from ppo.update.learner import Learner
from ppo.update.review import UpdateReview


def build_learner(
    parts: Parts,
    optimizer: Optimizer,
    modules: AgentModules,
    *,
    step: RowStep,
    ends_with_gradient_step: bool,
    can_change: bool,
    settings: Callable[[], object],
) -> Learner:
    """Put the minibatch `step` on its engine, with the optimizer and its rates.

    `ends_with_gradient_step` says that the step reads no weight after that. `can_change` says that
    a user's code runs during training, so that a fast engine must watch the step for changes.
    `settings` gives the Python values that our part of the step reads.
    """
    config, ranks, choice = parts.config, parts.ranks, parts.engine_choice
    decay = WeightDecay.of(parts.policy.network, config.ppo.weight_decay)
    gradient_step = gradient_step_for(optimizer, config.ppo.max_grad_norm, ranks, decay)
    replays, after_step = ENGINES[choice.name].replays, None
    can_split = ends_with_gradient_step and ranks.size == 1 and parts.hardware.device.type == "cpu"
    if replays and gradient_step.obstacle and can_split:
        gradient_step = SplitStep(
            optimizer, config.ppo.max_grad_norm, lambda: engine.replays, decay
        )
        after_step = gradient_step.finish
    ranks.connect(parts.hardware.device)
    ranks.broadcast_from_rank0(modules.shared_tensors())
    with config.origin.locating():
        if replays and gradient_step.obstacle:
            if choice.required:
                raise ConfigError(gradient_step.obstacle, "run.engine")
            choice = EngineChoice(FALLBACK, gradient_step.obstacle)
        decay.check_rate(max(config.initial_learning_rates))
        learning_rates = LearningRates(config, optimizer)
    engine: RowLoop = RowLoop(
        "minibatch step",
        step,
        choice,
        can_change=can_change,
        mode=parts.policy.network.learning,
        rehearsing=ranks.rehearsing,
        settings=lambda: (gradient_step.settings(), settings(), parts.scheduled.zeros()),
        owners=modules.owners,
        note_writes=parts.scheduled.note_writes,
        after_step=after_step,
    )
    acting = parts.source.actor.engine
    acting.follow(engine)  # all these steps run the network
    for minor in parts.minor_engines:
        minor.follow(engine)
        minor.give_way_with(engine)
        minor.give_way_with(acting)
    review = UpdateReview(_coarsest_precision(parts), parts.progress, ranks)
    return Learner(engine, gradient_step, learning_rates, modules, review, ranks, parts.progress)


def _coarsest_precision(parts: Parts) -> str:
    """Return `run.precision`, or "tf32" if that is float32 but convolutions run on a GPU."""
    precision, kinds = parts.config.run.precision, (nn.Conv1d, nn.Conv2d, nn.Conv3d)
    convolves = any(isinstance(module, kinds) for module in parts.policy.network.modules())
    if precision == "float32" and convolves and parts.hardware.device.type == "cuda":
        return "tf32"
    return precision
