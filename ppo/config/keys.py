"""Every config key, with its type, range, traits (markers.py) and description.

`make schema` writes configs/schema.json and the tables of docs/config.md from these fields, so a
description is Markdown, with links relative to docs/. config/defaults replaces some of the defaults
here, once the env is known.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, field_validator, model_validator

from ppo.config.agent_keys import AUTO, NO_OPPONENT, OPPONENT_WORDS, AgentsConfig
from ppo.config.critic_keys import CriticConfigs
from ppo.config.image_channels import ImageChannels
from ppo.config.markers import (
    DefaultIs,
    DottedUserNames,
    FixedOnceBegun,
    FreeForm,
    Incidental,
    IsFile,
    MachineSpecific,
    NamesModule,
    NamesModuleWithDot,
    Needs,
    PresenceShapesPolicy,
    ShapesPolicy,
)
from ppo.config.pretrain_keys import HandoverConfig, PretrainConfig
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
    EnvSchedule,
    LearningRateSchedule,
    ScheduleConfig,
    StdSchedule,
    as_mapping,
)
from ppo.config.section import Section
from ppo.config.value_types import (
    Activation,
    Arguments,
    ByName,
    Layers,
    Names,
    PathText,
    VocabularySource,
    without_secrets,
)
from ppo.config.value_types import ConvLayer as ConvLayer
from ppo.errors import ConfigError, warn

MaskSource = Literal["auto", "info", "observation", "method", "none"]

_BY_BUDGET = DefaultIs("[by the budget](defaults.md)")
_BY_SPACES = DefaultIs("[by the spaces](defaults.md)")


def _in_long_box_runs(usual: str, there: str) -> DefaultIs:
    return DefaultIs(f"{usual}; [long Box runs](defaults.md#long-runs-with-box-actions) {there}")


def _with_small_states(usual: str, there: str) -> DefaultIs:
    return _in_long_box_runs(usual, f"with at most 64 features {there}")


class WrapperConfig(Section):
    """One item of `env.wrappers`."""

    id: Annotated[str, NamesModuleWithDot]
    kwargs: Arguments = {}

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"id": value} if isinstance(value, str) else value


class EncoderConfig(WrapperConfig):
    """One entry of `network.encoders`."""


class LoggerConfig(WrapperConfig):
    """One item of `run.loggers`."""

    @model_validator(mode="after")
    def _check_secrets(self) -> Self:
        secrets: list[str] = []
        without_secrets(self.kwargs, "kwargs", secrets)
        if secrets:
            raise ConfigError(
                "holds a secret, which would be stored with the run. Put it in an environment "
                "variable, such as WANDB_API_KEY, MLFLOW_TRACKING_TOKEN or MLFLOW_TRACKING_URI",
                secrets[0],
            )
        return self


class StuckConfig(Section):
    """What counts as a stuck env, and what is done about one."""

    patience: Count = 200
    """Steps without a change of observation after which an env is
    [stuck](diagnostics.md#stuck-envs)."""
    action: Annotated[Literal["report", "truncate"], AnyCase] = "report"
    """`report` or `truncate`."""


class TasksConfig(Section):
    """The files of task embeddings, and how their rows are used."""

    embeddings: Annotated[PathText | None, IsFile] = None
    """A file of [task embeddings](tasks.md), relative to the config."""
    labels: Annotated[PathText | None, IsFile] = None
    """The CSV file that labels the task embeddings."""
    width: Count | None = None
    """Numbers in a row of a raw file."""
    variable_target: bool = False
    """Give every env the rows of all targets."""
    single_embedding: bool = False
    """Train on the first row of each target alone, as a baseline."""
    held_out: Annotated[Fraction, Field(lt=1)] = 0.0
    """The share of each target's rows that only evaluation gets."""

    @model_validator(mode="after")
    def _check_embeddings(self) -> Self:
        if self.embeddings is None and self.model_dump(exclude_defaults=True):
            raise ConfigError("this key is required when another of env.tasks is set", "embeddings")
        return self


class EnvConfig(Section):
    """The env, and how its copies are built and stepped."""

    id: Annotated[str | None, NamesModule, DefaultIs("required")] = None
    """A Gymnasium id; `module:Id` to import the module that registers it; `module:Class` or
    `module:function`, also for a [PettingZoo env](agents.md); or a [simulator's
    task](simulators.md)."""
    kwargs: Arguments = {}
    """Arguments for the env, including `gymnasium.make`'s own such as `max_episode_steps`."""
    wrappers: list[WrapperConfig] = []
    """Innermost first. Each is a name or `{id: name, kwargs: {...}}`; a name is one of
    `gymnasium.wrappers`, or `module:Class`."""
    num_envs: Annotated[Count, DefaultIs("8; [simulators](simulators.md#defaults) more")] = 8
    """Envs played side by side."""
    index_kwarg: str | None = None
    """The argument in which every live copy of the env gets [a number of its
    own](envs.md#a-number-for-each-copy), counted from 0."""
    backend: Annotated[Literal["auto", "sync", "process", "native", "envpool"], AnyCase] = "auto"
    """`auto`, `sync`, `process`, `native` or `envpool`; see [backends](performance.md#backends)."""
    workers: Annotated[Count | None, Incidental, MachineSpecific] = None
    """Processes or threads that step the envs; null: one per usable CPU."""
    markov_length: Annotated[Count, ShapesPolicy] = 1
    """Observations stacked into one state."""
    markov_padding: Annotated[
        Literal["first", "zeros", "mean"], AnyCase, ShapesPolicy, Needs.STACK
    ] = "first"
    """What fills in for the past of a Box as an episode begins: its `first` observation, `zeros`,
    or the normaliser's `mean` (zeros if it is not normalised). Other spaces repeat the first."""
    action_repeat: Count = 1
    """Env steps per action. Rewards are summed, and the repeat stops when the episode ends."""
    action_mask: Annotated[MaskSource, AnyCase] = "auto"
    """Where the [masks](spaces.md#masks) are: `auto`, `info`, `observation`, `method` or `none`."""
    tasks: Annotated[TasksConfig, MachineSpecific] = TasksConfig()
    grayscale: Annotated[bool, ShapesPolicy] = False
    """Turn RGB [images](spaces.md#images) gray."""
    resize: Annotated[
        Annotated[list[Count], Field(min_length=2, max_length=2)] | None, ShapesPolicy
    ] = None
    """`[height, width]` to scale images to, bilinearly."""
    atari: bool = False
    """The standard Atari preprocessing: up to 30 no-ops at a reset, 4 frames a step with the last
    two max-pooled, 84x84 gray."""
    terminal_on_life_loss: bool = False
    """For learning only, end the return when `info["lives"]` falls. The game and its score go
    on."""
    stagger: bool = True
    """Begin a simulator's training episodes [at different ages](simulators.md#evaluation)."""
    stuck: StuckConfig = StuckConfig()
    step_timeout: Annotated[Positive | None, Incidental] = 300
    """Seconds after which an env in a worker counts as [hung](reliability.md#simulators-that-fail);
    null: never."""
    max_restarts: CountOrZero = 0
    """How often an env that fails is replaced."""
    max_replay_steps: CountOrZero = 50_000
    """The longest episode that a [resume](reliability.md#resuming) replays. 0 also seeds only each
    env's first episode, for envs that are slow to seed (ALE takes 0.1 s)."""
    quiet: Annotated[bool, Incidental] = False
    """Discard what the env prints, from Python or C. ppo's own warnings are still shown. Worker
    processes that you start yourself are not covered."""
    info_keys: Annotated[list[str], Incidental] = []
    """Numeric [`info` keys](curricula.md#values-from-info) to keep in `rollout.infos` and to log,
    in evaluation too. Dots reach into nested dicts."""
    schedules: Annotated[ByName[EnvSchedule], DottedUserNames] = {}
    """Attributes that are set on every training env before each iteration: [a
    curriculum](curricula.md#a-schedule)."""
    score_range: list[Number] | None = None
    """`[low, high]`: also log the return rescaled so that these are 0 and 1."""
    agents: AgentsConfig = AgentsConfig()

    @property
    def is_masked(self) -> bool:
        """Whether `action_mask` names a place, as it does once a run has found masks."""
        return self.action_mask not in ("auto", "none")

    @property
    def identity(self) -> dict[str, Any]:
        """The keys after whose change earlier episodes and returns are no longer comparable."""
        return self.model_dump(include={"id", "kwargs", "wrappers", "action_repeat", "atari"})

    @field_validator("score_range")
    @classmethod
    def _check_range(cls, value: list[float] | None) -> list[float] | None:
        if value is not None and (len(value) != 2 or value[0] >= value[1]):
            raise ValueError(f"expected [low, high] with low below high, got {value}")
        return value


class NetworkConfig(Section):
    """The networks of the policy and of the value function."""

    policy: Layers = [64, 64]
    """The policy's hidden layers. An int is a dense layer, and `{out_channels, kernel_size, stride:
    1, padding: 0, dilation: 1}` a [conv layer](spaces.md#conv-layers); those come first."""
    value: Annotated[Layers | None, _with_small_states("null", "[128, 128]")] = None
    """The value function's hidden layers; null: as `network.policy`."""
    shared: bool = False
    """One trunk, sized by `network.policy`, under both heads."""
    activation: Annotated[Activation, AnyCase] = "tanh"
    """`relu`, `tanh`, `sigmoid`, `elu`, `leaky_relu`, `gelu`, `silu`, `celu`, `selu`, `mish`,
    `prelu`, `relu6`, `softplus`, `softsign`, `softshrink`, `tanhshrink`, `log_sigmoid`,
    `hardtanh`, `hardswish`, `hardsigmoid`, `hardshrink` or `identity`."""
    value_activation: Annotated[Activation | None, AnyCase, _with_small_states("null", "relu")] = (
        None
    )
    """The activation of the value function's body: `relu`, `tanh`, `sigmoid`, `elu`, `leaky_relu`,
    `gelu`, `silu`, `celu`, `selu`, `mish`, `prelu`, `relu6`, `softplus`, `softsign`, `softshrink`,
    `tanhshrink`, `log_sigmoid`, `hardtanh`, `hardswish`, `hardsigmoid`, `hardshrink` or `identity`;
    null: as `network.activation`."""
    value_layer_norm: Annotated[bool, _with_small_states("false", "true")] = False
    """Put a LayerNorm after each of the value function's own dense layers."""
    memory: Annotated[Literal["gru", "lstm"] | None, AnyCase] = None
    """`gru` or `lstm`; see [memory](memory.md)."""
    memory_size: Annotated[Count, Needs.MEMORY] = 64
    """The memory's width."""
    policy_keys: Annotated[
        Names | None, DefaultIs("all but a [privileged](spaces.md#privileged-parts) part")
    ] = None
    """The [parts](spaces.md#observations) of a Dict or Tuple observation that the policy reads;
    null: all."""
    value_keys: Names | None = None
    """The parts of the observation that the value function reads; null: all."""
    encoders: Annotated[ByName[EncoderConfig], DottedUserNames] = {}
    """A [module](networks.md#encoders) for some parts of the observation, by the part's name. Each
    is a name or `{id: name, kwargs: {...}}`; a name is `ppo:SetEncoder`, `ppo:ResidualCNN`,
    `ppo:NatureCNN` or `module:Class`."""
    embedding_size: Count = 32
    """The width of the embeddings of discrete observations, of tokens and of a sentence."""
    one_hot_limit: Count = 1024
    """A Discrete or MultiDiscrete observation with more values is embedded."""
    image_channels: Annotated[ImageChannels, AnyCase, Needs.CHANNELS] = "auto"
    """The axis of an [image](spaces.md#images) that holds its channels: `auto`, `first` or
    `last`."""
    image_symbols: Annotated[
        Annotated[CountOrZero, Field(le=256)] | None, Needs.BYTE_IMAGE, DefaultIs("0; MiniGrid 11")
    ] = None
    """Byte [images](spaces.md#images) hold ids below this number; 0: they hold brightness."""
    vocabulary: Annotated[VocabularySource, Incidental, Needs.TEXT, DefaultIs("from the env")] = (
        None
    )
    """The tokens of [text](spaces.md#text): a list, or a file relative to the config."""
    tokens: Annotated[Literal["words", "characters"], AnyCase, Needs.TEXT] = "words"
    """`words` or `characters`."""
    max_tokens: Annotated[Count | None, Incidental, Needs.TEXT, DefaultIs("from the env")] = None
    """Tokens read of each text; by default, one and a half times the longest seen, plus 2."""
    revision: Annotated[Count, Field(le=2)] = 2
    """The [rules](spaces.md#older-runs) by which images, scales and bounds are read. A run from
    checkpoint format 3 or earlier has 1, and keeps it."""

    @property
    def is_first_revision(self) -> bool:
        """Whether the spaces are read as they were up to checkpoint format 3."""
        return self.revision == 1

    @model_validator(mode="after")
    def _check_shared(self) -> Self:
        if self.shared and self.value not in (None, self.policy):
            raise ConfigError(
                "a shared network has one trunk, sized by network.policy. "
                "Set network.value to null, or network.shared to false",
                "value",
            )
        for key in "value_activation", "value_layer_norm":
            if self.shared and getattr(self, key):
                raise ConfigError(
                    "needs network.shared: false, for layers of the critic's own", key
                )
        return self


class PPOConfig(Section):
    """The algorithm's hyperparameters."""

    total_steps: CountOrZero = 200_000
    """Agent steps over all envs. A run finishes its last rollout, even if that goes far over. With
    `pretrain.data`, 0 is behaviour cloning alone."""
    defaults: Annotated[Count, Field(le=2), FixedOnceBegun] = 2
    """Which defaults fill in the keys that you leave out; 1 gives [the earlier
    ones](defaults.md#the-earlier-defaults)."""
    rollout_steps: Annotated[Count, _BY_BUDGET] = 128
    """Steps per env and iteration."""
    minibatch_size: Annotated[Count, _BY_BUDGET] = 128
    """Samples per gradient step; at most a whole rollout."""
    epochs: Annotated[Count, DefaultIs("10; images 4")] = 10
    """Passes over each rollout."""
    sequence_length: Annotated[Count | None, Needs.MEMORY, DefaultIs("up to 16")] = None
    """With memory, the steps in a sequence. It must divide the minibatch, and fit in a rollout."""
    priority_exponent: NonNegative = 0.0
    """Above 0, [prioritised minibatches](algorithm.md#prioritised-minibatches)."""
    priority_correction: Annotated[Fraction, Needs.PRIORITIES] = 1.0
    """The exponent of prioritised minibatches' importance weights; 1 removes all bias."""
    gamma: Annotated[Fraction, _in_long_box_runs("0.99", "up to 0.995")] = 0.99
    """Discount per agent step."""
    gae_lambda: Annotated[Fraction, _BY_SPACES] = 0.95
    """GAE's λ."""
    extend_horizon: Annotated[bool, _in_long_box_runs("false", "true")] = False
    """Raise gamma to 0.9999 and lambda to 0.98 once the episodes show that the policy is
    [short-sighted](algorithm.md#a-horizon-that-extends)."""
    learning_rate: Annotated[
        LearningRateSchedule, DefaultIs("[by the spaces and the budget](defaults.md), linear to 0")
    ] = ScheduleConfig(initial_value=1e-3)
    """Adam's rate."""
    value_learning_rate: Annotated[
        LearningRateSchedule | None, _in_long_box_runs("null", "1e-3")
    ] = None
    """The rate of what only the value function uses; null: as `ppo.learning_rate`."""
    kl_budget: Annotated[Positive | None, _in_long_box_runs("null", "0.03")] = None
    """[Lower the policy's rate](algorithm.md#a-kl-budget) while the mean KL of an update is above
    this; null: never."""
    weight_decay: Annotated[NonNegative, _in_long_box_runs("0", "up to 0.3")] = 0.0
    """Each gradient step multiplies the weights of the network's dense and conv layers by 1 minus
    this times the learning rate."""
    clip: ClipSchedule = 0.2
    """How far the probability ratio may move from 1."""
    value_clip: Positive | None = None
    """How far a value may move, in scaled rewards; null: no clipping."""
    distribution: Annotated[
        Literal["gaussian", "squashed", "beta"], AnyCase, ShapesPolicy, Needs.BOX_ACTIONS
    ] = "gaussian"
    """The distribution of [Box actions](spaces.md#actions): `gaussian`, `squashed` or `beta`."""
    std: Annotated[
        StdSchedule | None,
        Needs.BOX_ACTIONS,
        Needs.GAUSSIAN,
        _in_long_box_runs("trainable, from 0.5", "from 0.5 to 0.8"),
    ] = None
    """Noise of Box actions, in halves of the action range."""
    sde_steps: Annotated[Count | None, PresenceShapesPolicy, Needs.BOX_ACTIONS] = None
    """Steps for which state-dependent noise is kept; null: fresh noise at every step."""
    entropy_coef: Annotated[CoefficientSchedule, _BY_SPACES] = 0.0
    """Weight of the entropy bonus."""
    value_coef: NonNegative = 0.5
    """Weight of the value loss."""
    max_grad_norm: Positive | None = 0.5
    """Limit on the norm of all gradients together; null: none."""
    target_kl: Annotated[
        Positive | None,
        DefaultIs("null; 0.02 for [a trained policy](pretraining.md#the-hand-over)"),
    ] = None
    """End an update at the first minibatch whose KL exceeds 1.5 times this."""
    max_rollbacks: CountOrZero = 0
    """How often a non-finite update is [repeated](reliability.md#updates-that-fail) at a lower
    rate."""
    rollback_factor: Annotated[Positive, Field(lt=1)] = 0.5
    """What each rollback multiplies the rates by."""
    recompute_advantages: Annotated[bool | None, _BY_SPACES] = None
    """Estimate advantages and returns anew before each epoch, with the critic as it is then."""
    normalize_advantages: bool = True
    """Mean 0 and std 1 over each rollout."""
    normalize_observations: Annotated[
        bool | None, ShapesPolicy, Needs.NORMALIZABLE, DefaultIs("by the space")
    ] = None
    """Standardise each Box by its running mean and std, except byte images."""
    normalized_keys: Annotated[Names | None, ShapesPolicy, Needs.NORMALIZER] = None
    """The parts of a Dict or Tuple observation that this applies to; null: all."""
    observation_clip: Annotated[Positive, ShapesPolicy, Needs.NORMALIZER] = 10.0
    """Clip standardised observations to ± this, so that no outlier dominates an update."""
    observation_epsilon: Annotated[Positive | None, ShapesPolicy, Needs.NORMALIZER] = None
    """What is added to an observation's variance; null: 1e-8, or less for tiny units."""
    normalize_each_frame: Annotated[bool, ShapesPolicy, Needs.NORMALIZER, Needs.STACK] = False
    """Keep a mean and a std for each frame of a stack, as some converted models have. Training
    moves them all alike."""
    normalize_rewards: bool = True
    """Divide by the running std of the discounted return. Reported scores are never scaled."""
    reward_clip: Positive | None = None
    """Clip the rewards that are learned from to ± this, before any scaling."""
    critics: CriticConfigs = {}
    """Further [reward streams](critics.md), by name, each with a value head of its own."""

    @model_validator(mode="after")
    def _check_noise(self) -> Self:
        if self.distribution == "beta" and self.sde_steps is not None:
            raise ConfigError("needs ppo.distribution: gaussian or squashed", "sde_steps")
        return self

    @model_validator(mode="after")
    def _check_kl_budget(self) -> Self:
        if self.kl_budget is not None and as_mapping(self.learning_rate).decay_type == "adaptive":
            message = "must be null with an adaptive ppo.learning_rate, which also follows the KL"
            raise ConfigError(message, "kl_budget")
        return self


class EvalEnvConfig(Section):
    """What evaluation's env has in place of the `env` section's values."""

    id: Annotated[str | None, NamesModule] = None
    """The env to evaluate on, written like `env.id`; null is the training env. A run that was given
    `eval_env=` records it here."""
    kwargs: Arguments = {}
    """Arguments that [evaluation's envs](curricula.md#evaluating-on-other-settings) get, over those
    of `env.kwargs`."""
    wrappers: list[WrapperConfig] | None = None
    """The wrappers of evaluation's envs; null: those of `env.wrappers`."""

    @property
    def written_key(self) -> str | None:
        """The first key that makes evaluation's env another than the training env, if any does."""
        return next((f"eval.env.{name}" for name, value in self if value not in (None, {})), None)


class EvalConfig(Section):
    """Evaluations during training, and the final test."""

    source: Annotated[
        Literal["own", "training", "none"], AnyCase, DefaultIs("own; simulators training")
    ] = "own"
    """Where evaluation [gets its envs](envs.md#an-env-that-exists-once): `own` builds separate
    ones, `training` borrows the training envs, and `none` evaluates nothing."""
    every: Annotated[
        CountOrZero, DefaultIs("a tenth of the run, at least 10,000; simulators more")
    ] = 10_000
    """Steps between [evaluations](runs.md#evaluation); 0 leaves only the final test."""
    episodes: Annotated[Count, DefaultIs("10; simulators one for each env")] = 10
    """Episodes per evaluation."""
    test_episodes: Count | None = None
    """Episodes of the final test; null: as `eval.episodes`."""
    max_episode_steps: Annotated[Count | None, DefaultIs("by the env")] = None
    """Agent steps after which an episode is cut off and reported. The default is 30,000 or the
    env's own limit; without one, it [follows the episodes of
    training](envs.md#slow-and-endless-envs)."""
    target_return: Number | None = None
    """End the run once an evaluation's mean return reaches this."""
    random_when_stuck: bool = False
    """Take random actions while the env is [stuck](diagnostics.md#stuck-envs)."""
    video: Annotated[bool, Incidental] = False
    """Log a [clip](experiments.md#watching) of each evaluation's first episode to TensorBoard."""
    video_steps: Annotated[Count, Incidental] = 500
    """The most steps in a clip."""
    opponent: PathText = AUTO
    """With several agents, [whom the policy is scored against](agents.md#opponents): `random`,
    another run, or `none`. `auto` is `random` in a zero-sum game and with self-play."""
    env: EvalEnvConfig = EvalEnvConfig()

    @property
    def has_opponent(self) -> bool:
        """Whether `opponent` names one, as it does once a run has found its game competitive."""
        return self.opponent not in (AUTO, NO_OPPONENT)

    @field_validator("opponent", mode="before")
    @classmethod
    def _read_word(cls, value: Any) -> Any:
        if value is None:
            return NO_OPPONENT
        is_word = isinstance(value, str) and value.strip().lower() in OPPONENT_WORDS
        return value.strip().lower() if is_word else value


class RunConfig(Section):
    """Where and on what hardware a run trains."""

    dir: Annotated[PathText | None, FixedOnceBegun, Incidental, MachineSpecific] = None
    """The run's folder, which must be new or empty; null: a new one under `runs/`."""
    init_from: Annotated[PathText | None, FixedOnceBegun] = None
    """A run or checkpoint whose [policy this run starts
    from](reliability.md#a-new-run-from-a-trained-policy)."""
    converted_from: Annotated[str | None, FixedOnceBegun] = None
    """The name of the model that `ppo convert` made this run of. It is filled in for you."""
    seed: Annotated[CountOrZero, FixedOnceBegun, Incidental] = 0
    """Seeds everything. Different seeds share no env stream."""
    device: Annotated[str, AnyCase, Incidental, MachineSpecific] = "auto"
    """`auto`, `cpu`, `cuda` or `cuda:N`; see [devices](performance.md#devices)."""
    engine: Annotated[
        Literal["auto", "eager", "fused", "compiled", "graph"], AnyCase, Incidental
    ] = "auto"
    """`auto`, `eager`, `fused`, `compiled` or `graph`; see [engines](performance.md#engines)."""
    precision: Annotated[Literal["float32", "tf32", "bfloat16"], AnyCase] = "float32"
    """`tf32` allows TF32 matrix products on a GPU, as convolutions are by default. `bfloat16` also
    runs the network's bodies in that type; heads, losses and weights stay float32."""
    threads: Annotated[Count | None, Incidental, MachineSpecific] = None
    """torch's CPU threads; null: as many as the minibatch keeps busy, within the process's affinity
    and CPU quota."""
    checkpoint_every: Annotated[CountOrZero, Incidental] = 50_000
    """Steps between saves of `last`; 0: only at the start and the end."""
    loggers: Annotated[list[LoggerConfig], Incidental, MachineSpecific] = []
    """[Trackers](trackers.md) to log to, beside TensorBoard and results.csv. Each is a name or
    `{id: name, kwargs: {...}}`; a name is `wandb`, `mlflow` or `module:Class`."""
    logger_timeout: Annotated[Positive, Incidental, MachineSpecific] = 30
    """Seconds by which a tracker may lag before a warning, and for which a run's end waits for
    it."""
    verbose: Annotated[bool, Incidental] = True
    """Print the header, the progress and the final score."""
    working_dir: Annotated[PathText | None, Incidental, MachineSpecific] = None
    """The working folder in which `python_path` was put in order. It is filled in for you, so that
    a [copy of that folder](#your-own-modules) can stand in for it."""

    @field_validator("loggers", mode="before")
    @classmethod
    def _list_loggers(cls, value: Any) -> Any:
        if value is None:
            return []
        return [name.strip() for name in value.split(",")] if isinstance(value, str) else value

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
    converting: bool = field(default=False, compare=False)  # `ppo convert` brings its weights
    job: str | None = field(default=None, compare=False)  # the torchrun job and its command
    warned: set[str] = field(default_factory=set, compare=False)  # see `warn_once`

    def is_overridden(self, key: str) -> bool:
        """Whether a key was given on the command line or among the overrides, and in no file."""
        return self.places.get(key) in ("command line", "overrides")

    def warn_once(self, message: str) -> None:
        """Warn, unless another env of the same run has given this warning."""
        if message not in self.warned:
            self.warned.add(message)
            warn(message)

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

    agent: Annotated[str | None, NamesModule] = None
    """A [subclass](subclassing.md) of `PPO`, as `module:Class`."""
    python_path: Annotated[list[PathText], Incidental, MachineSpecific] = []
    """More folders to import from, relative to the file."""
    env: EnvConfig = EnvConfig()
    network: Annotated[NetworkConfig, ShapesPolicy] = NetworkConfig()
    ppo: PPOConfig = PPOConfig()
    pretrain: Annotated[PretrainConfig, FixedOnceBegun] = PretrainConfig()
    handover: HandoverConfig = HandoverConfig()
    eval: EvalConfig = EvalConfig()
    run: RunConfig = RunConfig()
    options: Annotated[dict[str, Any], FreeForm] = {}
    """The keys of the subclass that `agent` names."""

    _origin: Origin = PrivateAttr(default_factory=Origin)

    @model_validator(mode="after")
    def _check_budget(self) -> Self:
        if self.ppo.total_steps == 0 and self.pretrain.data is None:
            message = "must be greater than or equal to 1, unless there is pretrain.data to clone"
            raise ConfigError(message, "ppo.total_steps")
        return self

    @property
    def origin(self) -> Origin:
        return self._origin

    def replace(self, section: str, **values: Any) -> Self:
        """Return a copy with other values in one section. They are not validated."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})

    @property
    def starts_trained(self) -> bool:
        """Whether the policy has a skill before the run's first update."""
        return bool(self.pretrain.data or self.run.init_from or self.origin.converting)

    @property
    def is_contest(self) -> bool:
        """Whether the policy plays against itself, so that its training return says nothing."""
        return self.eval.has_opponent or self.env.agents.self_play is not None

    @property
    def rollout_size(self) -> int:
        """The number of steps in a rollout, over all envs."""
        return self.env.num_envs * self.ppo.rollout_steps

    @property
    def iterations(self) -> int:
        """The number of rollouts that schedules span. Counts may exceed 2**53, so use no float."""
        return max((self.ppo.total_steps + self.rollout_size - 1) // self.rollout_size, 1)

    @property
    def initial_learning_rates(self) -> tuple[float, float]:
        """The learning rates of the policy and the value function, at the end of any warm-up."""
        policy, value = self.ppo.learning_rate, self.ppo.value_learning_rate
        value = policy if value is None else value
        return as_mapping(policy).peak_value, as_mapping(value).peak_value

    @property
    def critic_info_keys(self) -> dict[str, str]:
        """The `info` key of each critic that is fed from one, by the critic's name."""
        critics = self.ppo.critics.items()
        return {name: critic.info_key for name, critic in critics if critic.info_key is not None}

    @property
    def kept_info_keys(self) -> list[str]:
        """The `info` keys that are kept for each step: those of `env.info_keys` and of critics."""
        return list(dict.fromkeys([*self.env.info_keys, *self.critic_info_keys.values()]))
