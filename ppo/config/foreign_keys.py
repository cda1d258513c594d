"""What the settings of Stable-Baselines3, the RL Zoo and CleanRL are called here."""

_NORMALIZING = "ppo.normalize_observations and ppo.normalize_rewards, which are on by default"
_ATARI = "env.atari, with env.terminal_on_life_loss and ppo.reward_clip"
_LAYERS = "network.policy and network.value"

# Their names, and ours. docs/migrating.md has the same rows.
_ROWS = {
    "total_timesteps n_timesteps": "ppo.total_steps",
    "n_envs num_envs make_vec_env": "env.num_envs",
    "env_id": "env.id",
    "env_kwargs": "env.kwargs",
    "env_wrapper": "env.wrappers",
    "SubprocVecEnv vec_env_cls": "env.backend: process",
    "n_steps num_steps": "ppo.rollout_steps",
    "batch_size": "ppo.minibatch_size",
    "num_minibatches": "ppo.minibatch_size, a size: num_envs x num_steps / num_minibatches",
    "n_epochs update_epochs": "ppo.epochs",
    "lr": "ppo.learning_rate",
    "anneal_lr": "ppo.learning_rate: a number is constant, and {initial_value: 3e-4} decays to 0",
    "clip_range clip_coef": "ppo.clip",
    "clip_range_vf": "ppo.value_clip",
    "clip_vloss": "ppo.value_clip, which takes the size of the clip",
    "ent_coef": "ppo.entropy_coef",
    "vf_coef": "ppo.value_coef",
    "normalize_advantage norm_adv": "ppo.normalize_advantages",
    "normalize VecNormalize": _NORMALIZING,
    "norm_obs NormalizeObservation": "ppo.normalize_observations",
    "norm_reward NormalizeReward": "ppo.normalize_rewards",
    "frame_stack VecFrameStack FrameStack": "env.markov_length",
    "AtariWrapper": _ATARI,
    "use_sde sde_sample_freq": "ppo.sde_steps, the number of steps for which the noise is kept",
    "net_arch": _LAYERS,
    "policy_kwargs": f"{_LAYERS}, network.activation and ppo.std",
    "activation_fn": "network.activation",
    "log_std_init actor_logstd": "ppo.std, the std itself and not its logarithm",
    "squash_output": "ppo.distribution: squashed",
    "MlpPolicy CnnPolicy MultiInputPolicy": "network.policy, whose default follows the space",
    "RecurrentPPO": "network.memory",
    "lstm_hidden_size": "network.memory_size",
    "MaskablePPO": "env.action_mask",
    "EvalCallback eval_freq": "eval.every",
    "n_eval_episodes": "eval.episodes",
    "CheckpointCallback save_freq": "run.checkpoint_every",
    "cuda": "run.device",
    "VecVideoRecorder capture_video": "eval.video",
    "tensorboard_log": "run.dir",
    "WandbCallback track": "run.loggers",
}
_OUR_KEYS = {name.lower(): ours for names, ours in _ROWS.items() for name in names.split()}
_CLASSES = {name.lower() for names in _ROWS for name in names.split() if name[0].isupper()}


def our_key_for(name: str) -> str | None:
    """Return our key for another library's name, perhaps with a note. Flags have dashes."""
    return _OUR_KEYS.get(name.lower().lstrip("-").replace("-", "_"))


def our_key_for_value(value: object) -> str | None:
    """Return our key for a value of SB3's: the name of one of its classes, or a `net_arch`."""
    if isinstance(value, dict) and value and value.keys() <= {"pi", "vf"}:
        return _LAYERS
    return our_key_for(value) if isinstance(value, str) and value.lower() in _CLASSES else None
