"""What each rank runs for test_torchrun.py. It leaves what it saw in rank-N.pt."""

import os
import signal
import sys
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ppo import PPO, PPOError, PPOWarning, Sink
from ppo.assembly.joining import join_ranks
from tests.costly_envs import TAUGHT
from tests.harness import EVERYTHING, make_agent, weights
from tests.toy_envs import Counter, Faulty, Matching

JOINED = "env.id=Pendulum-v1 env.num_envs=4 ppo.minibatch_size=64 ppo.epochs=3"
MORTAL = ["env.id=Pendulum-v1", "agent=tests.system.rank_program:Mortal", "ppo.total_steps=192"]
MORTAL += ["ppo.minibatch_size=16", "run.checkpoint_every=64", "eval.every=64"]


class Uneven(PPO):
    """Has a module that each rank would start differently, and stops on rank 1 alone."""

    def on_train_start(self):
        self.extra, self.seen = nn.Linear(1, 1), []

    def losses(self, batch, output):
        return super().losses(batch, output) | {"own": self.extra(output.value[:, None]).mean()}

    def on_iteration_end(self, metrics):
        self.seen.append(dict(metrics))
        if join_ranks().rank == 1 and self.iteration == 3:
            self.stop()


class Poisoned(PPO):
    def losses(self, batch, output):
        poison = torch.inf if join_ranks().rank == 1 and self.iteration == 1 else 0.0
        return super().losses(batch, output) | {"own": torch.tensor(poison)}


class Sgd(PPO):
    def build_optimizer(self, groups):
        return torch.optim.SGD(groups, momentum=0.9)


class Mortal(PPO):
    """Rank 1 is killed once, if there is a file named fuse."""

    def on_iteration_start(self):
        if join_ranks().rank == 1 and self.iteration == 3 and Path("fuse").exists():
            Path("fuse").unlink()
            os.kill(os.getpid(), signal.SIGKILL)


def one_update(kind):
    agent = make_agent(JOINED, cls=kind)
    agent.prepare()
    torch.manual_seed(join_ranks().rank)
    rollout = agent.collect()
    seen = {
        "rollout": {
            name: each.clone() for name, each in vars(rollout).items() if torch.is_tensor(each)
        }
    }
    agent.estimate(rollout)
    seen["metrics"] = agent.update(rollout)
    return seen | {"advantages": agent.samples.advantages, "weights": weights(agent.policy)}


class Signing(Sink):
    def __init__(self, start):
        self.path = Path(f"logged-by-{os.environ['RANK']}")

    def scalars(self, metrics, moment):
        self.path.touch()


def failure(name, *overrides, **arguments):
    agent = make_agent(*overrides, f"run.dir={name}", **arguments)
    try:
        agent.train()
    except PPOError as error:
        return type(error).__name__, str(error), weights(agent.network)
    return None


def talk_last_through_slow_threads():
    """As on a busy machine, gloo is still tidying up after this message when Python exits."""
    cpus = sorted(os.sched_getaffinity(0))
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # a thread may have ended
            os.sched_setaffinity(int(task.name), {cpus[join_ranks().rank % len(cpus)]})
            if "gloo_runloop" in (task / "comm").read_text():
                os.sched_setscheduler(int(task.name), os.SCHED_IDLE, os.sched_param(0))
    sys.setswitchinterval(0.05)
    join_ranks().gather(None)


def main():
    warnings.simplefilter("error", PPOWarning)
    seen = {"adam": one_update(PPO), "sgd": one_update(Sgd)}
    agent = make_agent(EVERYTHING[1], "ppo.target_kl=1e-4 ppo.epochs=20 run.dir=all", cls=Uneven)
    agent.train()
    seen["all"] = weights(agent.policy) | weights(agent.extra), agent.seen

    taught = make_agent(TAUGHT, "env.kwargs.length=8 run.dir=taught")
    taught.training_envs.set_attr("level", 10 * join_ranks().rank)
    taught.train(steps=64)
    taught.close()
    taught = PPO.resume("taught")
    taught.train(steps=64)
    seen["taught"] = weights(taught.policy), taught.training_envs.get_attr("level")
    taught.close()

    np.savez(demos := f"demos-{join_ranks().rank}.npz", obs=[[0] * 4, [1] * 4], actions=[0, 1])
    logger = "run.loggers=tests.system.rank_program:Signing"
    clone = make_agent(f"pretrain.data={demos} pretrain.epochs=2 ppo.total_steps=32", logger)
    clone.train()
    seen["clone"] = weights(clone.policy)

    def env():
        return Faulty("observation", at=20) if join_ranks().rank == 1 else Counter(20)

    seen["env nan"] = failure("env-nan", env=env, eval_env=Counter)
    seen["loss nan"] = failure("loss-nan", cls=Poisoned)
    learner = make_agent(
        "ppo.total_steps=1500 ppo.learning_rate=1e-2 eval.test_episodes=30", env=Matching
    )
    seen["score"] = learner.train().mean_return
    make_agent(*MORTAL, "run.dir=unbroken").train()
    torch.save(seen, f"rank-{join_ranks().rank}.pt")
    talk_last_through_slow_threads()


if __name__ == "__main__":
    main()
