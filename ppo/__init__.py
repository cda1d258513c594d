"""Proximal Policy Optimization in PyTorch, for any Gymnasium environment."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names are imported on first use, so that --help and config errors need not wait for torch.
_MODULES = {
    "PPO": "trainer",
    "ActorCritic": "policy.network",
    "ArrayDict": "arrays",
    "Batch": "rollout.minibatches",
    "Categorical": "policy.distributions",
    "Config": "config.keys",
    "ConfigError": "errors",
    "ConvLayer": "config.keys",
    "CustomLRScheduler": "optim.learning_rate",
    "Distribution": "policy.distributions",
    "EnvError": "errors",
    "Evaluation": "evaluation.result",
    "KeepFeatures": "envs.wrappers",
    "LogStart": "records.sinks.sink",
    "Moment": "records.sinks.sink",
    "NatureCNN": "policy.encoders.nature_cnn",
    "NetworkSpec": "policy.spec",
    "NonFiniteError": "errors",
    "Output": "policy.network",
    "PPOError": "errors",
    "PPOWarning": "errors",
    "Policy": "policy.policy",
    "RecurrentState": "policy.memory",
    "ResidualCNN": "policy.encoders.residual_cnn",
    "Rollout": "rollout.buffer",
    "Schedule": "config.schedule_keys",
    "Scheduler": "optim.scheduler",
    "SetEncoder": "policy.encoders.set_encoder",
    "Sink": "records.sinks.sink",
    "Vocabulary": "spaces.vocabulary",
    "add_batch_dimension": "spaces.batching",
    "generalized_advantages": "rollout.advantages",
    "get_lr_scheduler": "optim.learning_rate",
    "get_non_linearity": "policy.layers",
    "get_optimizer": "optim.adam",
    "get_preprocessor": "spaces.preprocessors",
    "get_scheduler": "optim.scheduler",
    "is_trainable": "config.schedule_keys",
    "kl_divergence": "policy.divergence",
    "load_config": "config.loading",
    "load_policy": "policy.loading",
    "nan_error": "diagnostics.nan_report",
    "seed_everything": "system.seeding",
    "simulation_is_stuck": "diagnostics.stuck",
    "visualize_markov_state": "diagnostics.markov_image",
}

if TYPE_CHECKING:
    from ppo.arrays import ArrayDict as ArrayDict
    from ppo.config.keys import Config as Config
    from ppo.config.keys import ConvLayer as ConvLayer
    from ppo.config.loading import load_config as load_config
    from ppo.config.schedule_keys import Schedule as Schedule
    from ppo.config.schedule_keys import is_trainable as is_trainable
    from ppo.diagnostics.markov_image import visualize_markov_state as visualize_markov_state
    from ppo.diagnostics.nan_report import nan_error as nan_error
    from ppo.diagnostics.stuck import simulation_is_stuck as simulation_is_stuck
    from ppo.envs.wrappers import KeepFeatures as KeepFeatures
    from ppo.errors import ConfigError as ConfigError
    from ppo.errors import EnvError as EnvError
    from ppo.errors import NonFiniteError as NonFiniteError
    from ppo.errors import PPOError as PPOError
    from ppo.errors import PPOWarning as PPOWarning
    from ppo.evaluation.result import Evaluation as Evaluation
    from ppo.optim.adam import get_optimizer as get_optimizer
    from ppo.optim.learning_rate import CustomLRScheduler as CustomLRScheduler
    from ppo.optim.learning_rate import get_lr_scheduler as get_lr_scheduler
    from ppo.optim.scheduler import Scheduler as Scheduler
    from ppo.optim.scheduler import get_scheduler as get_scheduler
    from ppo.policy.distributions import Categorical as Categorical
    from ppo.policy.distributions import Distribution as Distribution
    from ppo.policy.divergence import kl_divergence as kl_divergence
    from ppo.policy.encoders.nature_cnn import NatureCNN as NatureCNN
    from ppo.policy.encoders.residual_cnn import ResidualCNN as ResidualCNN
    from ppo.policy.encoders.set_encoder import SetEncoder as SetEncoder
    from ppo.policy.layers import get_non_linearity as get_non_linearity
    from ppo.policy.loading import load_policy as load_policy
    from ppo.policy.memory import RecurrentState as RecurrentState
    from ppo.policy.network import ActorCritic as ActorCritic
    from ppo.policy.network import Output as Output
    from ppo.policy.policy import Policy as Policy
    from ppo.policy.spec import NetworkSpec as NetworkSpec
    from ppo.records.sinks.sink import LogStart as LogStart
    from ppo.records.sinks.sink import Moment as Moment
    from ppo.records.sinks.sink import Sink as Sink
    from ppo.rollout.advantages import generalized_advantages as generalized_advantages
    from ppo.rollout.buffer import Rollout as Rollout
    from ppo.rollout.minibatches import Batch as Batch
    from ppo.spaces.batching import add_batch_dimension as add_batch_dimension
    from ppo.spaces.preprocessors import get_preprocessor as get_preprocessor
    from ppo.spaces.vocabulary import Vocabulary as Vocabulary
    from ppo.system.seeding import seed_everything as seed_everything
    from ppo.trainer import PPO as PPO

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'ppo' has no attribute {name!r}")
    return getattr(importlib.import_module(f"ppo.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
