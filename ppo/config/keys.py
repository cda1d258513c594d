"""Every config key, with its type and range. docs/config.md explains them.

defaults.py replaces some of the defaults here, once the env is known.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    TypeAdapter,
    field_validator,
    model_validator,
)

from ppo.config.scalars import (
    AnyCase,
    Count,
    CountOrZero,
    Fraction,
    NonNegative,
    Number,
    Positive,
)
from ppo.config.schedule_keys import (
    ClipSchedule,
    CoefficientSchedule,
    LearningRateSchedule,
    ScheduleConfig,
    StdSchedule,
    as_mapping,
)
from ppo.config.section import Section
from ppo.errors import ConfigError


def as_plain_data(value: Any) -> Any:
    """`value` as data that config.yaml and a checkpoint can hold."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {as_plain_data(key): as_plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(map(as_plain_data, value))
    if value is None or type(value) in (str, int, float, bool):
        return value
    raise ValueError(
        f"a {type(value).__name__} cannot be saved with the run. Use numbers, text, lists and "
        "mappings here, or build the env in a function and pass PPO(config, env=make)"
    )


Arguments = Annotated[dict[str, Any], AfterValidator(as_plain_data)]
Folder = Annotated[str, BeforeValidator(as_plain_data)]
File = Folder
Name = Annotated[str, BeforeValidator(lambda name: str(name) if type(name) is int else name)]
Names = Annotated[list[Name], Field(min_length=1)]
MaskSource = Literal["auto", "info", "observation", "method", "none"]
Activation = Literal["relu", "tanh", "sigmoid", "elu", "leaky_relu", "gelu", "silu"]


class WrapperConfig(Section):
    id: str
    kwargs: Arguments = {}

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"id": value} if isinstance(value, str) else value


class StuckConfig(Section):
    patience: Count = 200
    action: Annotated[Literal["report", "truncate"], AnyCase] = "report"


class TasksConfig(Section):
    embeddings: File | None = None
    labels: File | None = None
    width: Count | None = None
    variable_target: bool = False
    single_embedding: bool = False
    held_out: Annotated[Fraction, Field(lt=1)] = 0.0

    @model_validator(mode="after")
    def _check_embeddings(self) -> Self:
        if self.embeddings is None and self.model_dump(exclude_defaults=True):
            raise ConfigError("this key is required when another of env.tasks is set", "embeddings")
        return self


class EnvConfig(Section):
    id: str | None = None
    kwargs: Arguments = {}
    wrappers: list[WrapperConfig] = []
    num_envs: Count = 8
    backend: Annotated[Literal["auto", "sync", "process", "native", "envpool"], AnyCase] = "auto"
    workers: Count | None = None
    markov_length: Count = 1
    action_repeat: Count = 1
    action_mask: Annotated[MaskSource, AnyCase] = "auto"
    tasks: TasksConfig = TasksConfig()
    grayscale: bool = False
    resize: Annotated[list[Count], Field(min_length=2, max_length=2)] | None = None
    atari: bool = False
    terminal_on_life_loss: bool = False
    stuck: StuckConfig = StuckConfig()
    step_timeout: Positive | None = 300
    max_restarts: CountOrZero = 0
    max_replay_steps: CountOrZero = 50_000
    quiet: bool = False
    info_keys: list[str] = []
    score_range: list[Number] | None = None

    @property
    def is_masked(self) -> bool:
        """Whether `action_mask` names a place, as it does once a run has found masks."""
        return self.action_mask not in ("auto", "none")

    @field_validator("score_range")
    @classmethod
    def _check_range(cls, value: list[float] | None) -> list[float] | None:
        if value is not None and (len(value) != 2 or value[0] >= value[1]):
            raise ValueError(f"expected [low, high] with low below high, got {value}")
        return value


class ConvLayer(Section):
    out_channels: Count
    kernel_size: Count
    stride: Count = 1
    padding: CountOrZero = 0


_WIDTH: TypeAdapter[int] = TypeAdapter(Count)


def _parse_layer(value: Any) -> int | ConvLayer:
    if isinstance(value, Mapping | ConvLayer):
        return ConvLayer.model_validate(value)
    return _WIDTH.validate_python(value)


def _check_order(layers: list[int | ConvLayer]) -> list[int | ConvLayer]:
    for index in range(1, len(layers)):
        if isinstance(layers[index], ConvLayer) and isinstance(layers[index - 1], int):
            raise ConfigError("a conv layer cannot follow a dense one", str(index))
    return layers


Layer = Annotated[
    int | ConvLayer,
    PlainValidator(_parse_layer),
    PlainSerializer(lambda layer: layer if isinstance(layer, int) else layer.model_dump()),
]
Layers = Annotated[list[Layer], AfterValidator(_check_order)]


_TOKENS: TypeAdapter[list[str]] = TypeAdapter(list[Name])


def _parse_vocabulary(value: Any) -> str | list[str] | None:
    """A file's name, or tokens in a list or a Vocabulary."""
    if value is None or isinstance(value, str | os.PathLike):
        return None if value is None else os.fspath(value)
    ordered = isinstance(value, Iterable) and not isinstance(value, Mapping | set | frozenset)
    return _TOKENS.validate_python(list(value) if ordered else value)


class NetworkConfig(Section):
    policy: Layers = [64, 64]
    value: Layers | None = None
    shared: bool = False
    activation: Annotated[Activation, AnyCase] = "tanh"
    memory: Annotated[Literal["gru", "lstm"] | None, AnyCase] = None
    memory_size: Count = 64
    policy_keys: Names | None = None
    value_keys: Names | None = None
    embedding_size: Count = 32
    one_hot_limit: Count = 1024
    image_symbols: Annotated[CountOrZero, Field(le=256)] | None = None
    vocabulary: Annotated[str | list[str] | None, BeforeValidator(_parse_vocabulary)] = None
    tokens: Annotated[Literal["words", "characters"], AnyCase] = "words"
    max_tokens: Count | None = None

    @model_validator(mode="after")
    def _check_shared(self) -> Self:
        if self.shared and self.value not in (None, self.policy):
            raise ConfigError(
                "a shared network has one trunk, sized by network.policy. "
                "Set network.value to null, or network.shared to false",
                "value",
            )
        return self


class PPOConfig(Section):
    total_steps: Count = 200_000
    rollout_steps: Count = 128
    minibatch_size: Count = 128
    epochs: Count = 10
    sequence_length: Count | None = None
    priority_exponent: NonNegative = 0.0
    priority_correction: Fraction = 1.0
    gamma: Fraction = 0.99
    gae_lambda: Fraction = 0.95
    learning_rate: LearningRateSchedule = ScheduleConfig(initial_value=1e-3)
    value_learning_rate: LearningRateSchedule | None = None
    clip: ClipSchedule = 0.2
    value_clip: Positive | None = None
    distribution: Annotated[Literal["gaussian", "squashed", "beta"], AnyCase] = "gaussian"
    std: StdSchedule | None = None
    sde_steps: Count | None = None
    entropy_coef: CoefficientSchedule = 0.0
    value_coef: NonNegative = 0.5
    max_grad_norm: Positive | None = 0.5
    target_kl: Positive | None = None
    max_rollbacks: CountOrZero = 0
    rollback_factor: Annotated[Positive, Field(lt=1)] = 0.5
    recompute_advantages: bool | None = None
    normalize_advantages: bool = True
    normalize_observations: bool | None = None
    normalize_rewards: bool = True
    reward_clip: Positive | None = None

    @model_validator(mode="after")
    def _check_noise(self) -> Self:
        if self.distribution == "beta" and self.sde_steps is not None:
            raise ConfigError("needs ppo.distribution: gaussian or squashed", "sde_steps")
        return self


class EvalEnvConfig(Section):
    id: str | None = None


class EvalConfig(Section):
    every: CountOrZero = 10_000
    episodes: Count = 10
    test_episodes: Count | None = None
    max_episode_steps: Count | None = None
    random_when_stuck: bool = False
    video: bool = False
    video_steps: Count = 500
    env: EvalEnvConfig = EvalEnvConfig()


class RunConfig(Section):
    dir: Folder | None = None
    init_from: Folder | None = None
    seed: CountOrZero = 0
    device: Annotated[str, AnyCase] = "auto"
    engine: Annotated[Literal["auto", "eager", "compiled", "graph"], AnyCase] = "auto"
    precision: Annotated[Literal["float32", "tf32", "bfloat16"], AnyCase] = "float32"
    threads: Count | None = None
    checkpoint_every: CountOrZero = 50_000
    verbose: bool = True

    @field_validator("device")
    @classmethod
    def _check_device(cls, value: str) -> str:
        if value not in ("auto", "cpu", "cuda") and not (
            value.startswith("cuda:") and value[5:].isdecimal()
        ):
            raise ValueError(f"must be auto, cpu, cuda or cuda:N, got {value!r}")
        return value


class Options(Section):
    """Base class for a subclass's own config keys, which are written under `options:`."""


@dataclass
class Origin:
    """Where a config came from. It plays no part in comparing two configs."""

    file: str | None = field(default=None, compare=False)
    places: dict[str, str] = field(default_factory=dict, compare=False)  # key -> "file:line"
    resuming: bool = field(default=False, compare=False)  # it belongs to a run that has begun
    job: str | None = field(default=None, compare=False)  # the torchrun job and its command

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Add the file and line of the key at fault to a ConfigError raised in the block."""
        try:
            yield
        except ConfigError as error:
            if error.place is None and error.key is not None:
                key = error.key
                while key and key not in self.places:
                    key = key.rpartition(".")[0]
                error.place = self.places.get(key, self.file)
            raise


class Config(Section):
    """A whole, validated config. Build one with `load_config`."""

    agent: str | None = None
    python_path: list[Folder] = []
    env: EnvConfig = EnvConfig()
    network: NetworkConfig = NetworkConfig()
    ppo: PPOConfig = PPOConfig()
    eval: EvalConfig = EvalConfig()
    run: RunConfig = RunConfig()
    options: dict[str, Any] = {}

    _origin: Origin = PrivateAttr(default_factory=Origin)

    @property
    def origin(self) -> Origin:
        return self._origin

    def replace(self, section: str, **values: Any) -> Self:
        """A copy with other values in one section. They are not validated."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})

    @property
    def rollout_size(self) -> int:
        return self.env.num_envs * self.ppo.rollout_steps

    @property
    def iterations(self) -> int:
        return -(-self.ppo.total_steps // self.rollout_size)

    @property
    def initial_learning_rates(self) -> tuple[float, float]:
        """The policy's and the value function's."""
        policy, value = self.ppo.learning_rate, self.ppo.value_learning_rate
        value = policy if value is None else value
        return as_mapping(policy).initial_value, as_mapping(value).initial_value
