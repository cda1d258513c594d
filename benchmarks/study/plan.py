"""Which envs and seeds may choose the defaults, which only score them, and what is compared."""

from typing import NamedTuple

OWN = "benchmarks.study.tasks:"


class Task(NamedTuple):
    env: str
    steps: int
    episodes: int = 100  # of the final test


class Run(NamedTuple):
    task: Task
    variant: str  # one of VARIANTS, or SB3
    seed: int


TUNING = [
    Task("HalfCheetah-v5", 1_000_000),
    Task("Hopper-v5", 1_000_000),
    Task("Ant-v5", 1_000_000),
    Task("Humanoid-v5", 1_000_000),
    Task("Swimmer-v5", 1_000_000),
    Task("BipedalWalker-v3", 300_000),
    Task("BipedalWalker-v3", 1_000_000),
    Task("LunarLanderContinuous-v3", 300_000),
    Task("Pendulum-v1", 200_000),
    Task(OWN + "Inventory-v0", 200_000),
    Task("LunarLander-v3", 1_000_000),
    Task("Taxi-v4", 1_000_000, 1_000),
    Task("minigrid:MiniGrid-DoorKey-6x6-v0", 500_000),
    Task(OWN + "Catch-v0", 200_000, 1_000),
]
HELD_OUT = [
    Task("Walker2d-v5", 1_000_000),
    Task("Reacher-v5", 300_000),
    Task("Pusher-v5", 300_000),
    Task(OWN + "Battery-v0", 300_000),
    Task("Acrobot-v1", 300_000),
    Task("minigrid:MiniGrid-Unlock-v0", 500_000),
    Task(OWN + "DoorKeyPixels-v0", 100_000),
]
FIRST_TUNING_SEED = 200
FINAL_SEEDS = (10, 11, 12)

SB3 = "sb3"
_NEW = "ppo.defaults=2"
VARIANTS = {  # name: overrides
    "defaults 1": "ppo.defaults=1",
    "defaults 2": _NEW,
    "no KL budget": f"{_NEW} ppo.kl_budget=null",
    "no weight decay": f"{_NEW} ppo.weight_decay=0",
    "fixed horizon": f"{_NEW} ppo.extend_horizon=false",
    "critic as policy": f"{_NEW} network.value=null",
    "larger critic": (
        f"{_NEW} network.value=[128,128] network.value_activation=relu "
        "network.value_layer_norm=true"
    ),
    "one rate": f"{_NEW} ppo.value_learning_rate=null",
    "std 0.5": f"{_NEW} ppo.std=trainable",
    "gamma 0.99": f"{_NEW} ppo.gamma=0.99 ppo.extend_horizon=true",
    "lambda 0.95": f"{_NEW} ppo.gae_lambda=0.95 ppo.extend_horizon=true",
    "Atari's rate": f"{_NEW} ppo.learning_rate.initial_value=2.5e-4",
    "no padding": "ppo.defaults=1 ppo.learning_rate.initial_value=1e-3",
}
_TASKS = {task.env: task for task in reversed(TUNING)}  # an env's first, if it has two
ABLATIONS = [  # a choice taken away, a tuning env, and the number of seeds
    ("no KL budget", "Ant-v5", 1),
    ("no weight decay", "Ant-v5", 1),
    ("lambda 0.95", "Ant-v5", 1),
    ("fixed horizon", "Swimmer-v5", 8),
    ("gamma 0.99", "Swimmer-v5", 4),
    ("gamma 0.99", "Hopper-v5", 1),
    ("gamma 0.99", "BipedalWalker-v3", 2),
    ("gamma 0.99", "LunarLanderContinuous-v3", 3),
    ("one rate", "Hopper-v5", 1),
    ("one rate", "BipedalWalker-v3", 2),
    ("one rate", "LunarLanderContinuous-v3", 3),
    ("std 0.5", "Swimmer-v5", 3),
    ("critic as policy", "Hopper-v5", 3),
    ("critic as policy", "Swimmer-v5", 2),
    ("critic as policy", "BipedalWalker-v3", 2),
    ("larger critic", "Ant-v5", 1),
    ("larger critic", "Humanoid-v5", 1),
    ("Atari's rate", OWN + "Catch-v0", 1),
    ("no padding", OWN + "Catch-v0", 1),
]


def _runs(tasks: list[Task], variant: str, seeds: tuple[int, ...]) -> list[Run]:
    return [Run(task, variant, seed) for seed in seeds for task in tasks]


def _ablation_runs() -> list[Run]:
    """Return each ablation's runs, and those of the defaults with the same seeds."""
    runs = [
        Run(_TASKS[env], name, FIRST_TUNING_SEED + number)
        for variant, env, seeds in ABLATIONS
        for name in ("defaults 2", variant)
        for number in range(seeds)
    ]
    return list(dict.fromkeys(runs))


STAGES = {
    "ablation": _ablation_runs(),
    "final": _runs(TUNING + HELD_OUT, "defaults 2", FINAL_SEEDS),
    "earlier": _runs(TUNING + HELD_OUT, "defaults 1", FINAL_SEEDS[:1]),
    "sb3": _runs(TUNING + HELD_OUT, SB3, (0, 1, 2)),
}
