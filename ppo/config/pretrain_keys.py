"""The keys for starting with a skill: cloning it, and handing it over to PPO."""

from typing import Annotated

from pydantic import Field

from ppo.config.markers import DefaultIs, IsFileOrDataset, Needs
from ppo.config.scalars import Count, CountOrZero, Fraction, NonNegative, Positive
from ppo.config.section import Section
from ppo.config.value_types import PathText


class PretrainConfig(Section):
    """Behaviour cloning before the first rollout."""

    data: Annotated[PathText | None, IsFileOrDataset] = None
    """[Demonstrations](pretraining.md) to clone: an `.npz` file or a Minari dataset's folder,
    relative to the config, or the id of a Minari dataset on this machine."""
    epochs: Annotated[
        Count | None, Needs.DEMONSTRATIONS, DefaultIs("10 to 200, for about 4,000 gradient steps")
    ] = None
    """Passes over the demonstrations."""
    minibatch_size: Annotated[Count, Needs.DEMONSTRATIONS] = 128
    """Steps of the demonstrations per gradient step."""
    learning_rate: Annotated[Positive, Needs.DEMONSTRATIONS] = 3e-3
    """Adam's rate at the start. It falls linearly to 0."""
    held_out: Annotated[Fraction, Field(lt=1), Needs.DEMONSTRATIONS] = 0.1
    """The share of the demonstrations that is only measured, and not learned from."""


class HandoverConfig(Section):
    """What keeps a cloned, inherited or converted policy from losing its skill as PPO begins.

    A run from scratch leaves these null, so that its config.yaml can serve a later hand-over.
    """

    freeze_normalizer: Annotated[bool | None, DefaultIs("true, unless the env is another")] = None
    """Keep the mean and std that the policy has learned its skill with. Parts that only the critic
    reads are not frozen."""
    critic_warmup: Annotated[
        CountOrZero | None, DefaultIs("10 rollouts; at most a tenth of the run")
    ] = None
    """Steps for which only the critic learns. Over as many steps again, the policy's learning rate
    then rises from 0 to its full size."""
    min_std: Annotated[NonNegative | None, DefaultIs("0.05; after cloning 0.2")] = None
    """The least std of Box actions that PPO begins with: for a trainable std from `run.init_from`,
    and for a cloned Beta distribution."""
