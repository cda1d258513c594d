"""Building the part that takes gradient steps, once the optimizer exists."""

from collections.abc import Callable

from torch.optim import Optimizer

from ppo.assembly.parts import Parts
from ppo.engines.choice import EngineChoice
from ppo.engines.loop import RowLoop, RowStep
from ppo.errors import ConfigError
from ppo.optim.flat_adam import gradient_step_for
from ppo.optim.learning_rate import LearningRates
from ppo.subclassing.modules import AgentModules
from ppo.update.learner import Learner
from ppo.update.review import UpdateReview


def build_learner(
    parts: Parts,
    optimizer: Optimizer,
    modules: AgentModules,
    *,
    step: RowStep,
    objective: RowStep | None,
    settings: Callable[[], object],
) -> Learner:
    """Put the minibatch `step` on its engine, with the optimizer and its rates.

    `objective` is the part of the step that holds a user's code, which a fast engine must watch;
    None if there is none. `settings` gives the Python values that the rest of the step reads.
    """
    config, ranks, choice = parts.config, parts.ranks, parts.engine_choice
    gradient_step = gradient_step_for(optimizer, config.ppo.max_grad_norm, ranks)
    ranks.connect(parts.hardware.device)
    ranks.broadcast_from_rank0(modules.shared_tensors())
    with config.origin.locating():
        if choice.name != "eager" and gradient_step.obstacle:
            if choice.required:
                raise ConfigError(gradient_step.obstacle, "run.engine")
            choice = EngineChoice("eager", gradient_step.obstacle)
        learning_rates = LearningRates(config, optimizer)
    engine = RowLoop(
        "minibatch step",
        step,
        objective,
        choice,
        mode=parts.policy.network.learning,
        rehearsing=ranks.rehearsing,
        settings=lambda: (gradient_step.settings(), settings()),
        owners=modules.owners,
    )
    engine.follower = acting = parts.collector.actor.engine
    if choice.name == "eager" and objective is not None:
        acting.program.probe = acting.program.step  # no other engine is watching the network
    review = UpdateReview(config.run.precision, parts.progress, ranks)
    return Learner(engine, gradient_step, learning_rates, modules, review, ranks)
