"""Makes the runs that a release leaves in tests/saved_runs, and replays them.

For a release, write its project module in a new folder, as in release_0_1_0, and run this file
with that release's ppo: `python tests/released/stored_runs.py tests/saved_runs/FOLDER`.
The runs of an earlier release are never made again.
"""

import argparse
import csv
import importlib
import json
import shutil
import signal
import sys
import tempfile
from contextlib import chdir, suppress
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from ppo import PPO, load_policy

COMMON = {
    "env": {"num_envs": 2, "backend": "sync"},
    "ppo": {
        "total_steps": 192,
        "rollout_steps": 16,
        "minibatch_size": 16,
        "epochs": 2,
        "learning_rate": {"initial_value": 0.01},
    },
    "eval": {"every": 64, "episodes": 2},
    "run": {"device": "cpu", "engine": "eager", "threads": 1, "verbose": False},
}
INTERRUPTED_AT = 96
RESUMES = {"unchanged": [], "extended": ["ppo.total_steps=256"]}  # the overrides of each


def project_file(folder):
    (path,) = folder.glob("project_*.py")
    return path


def as_plain(value):
    if isinstance(value, dict):
        return {key: as_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain(item) for item in value]
    return np.asarray(value).tolist()


def play(project, run, checkpoint):
    """Return the actions of three episodes, with the seeds 0, 1 and 2."""
    settings = project.CONFIGS[run.name]["env"]
    env = getattr(project, settings["id"].partition(":")[2])(**settings.get("kwargs", {}))
    if hasattr(env, "possible_agents"):
        actor = {name: load_policy(run, checkpoint, player=name) for name in env.possible_agents}
        episode = _turn_based_game if hasattr(env, "agent_iter") else _parallel_game
    else:
        actor, episode = load_policy(run, checkpoint), _episode
    return as_plain([action for seed in range(3) for action in episode(env, actor, seed)])


def _episode(env, policy, seed):
    (observation, info), over = env.reset(seed=seed), False
    policy.reset()
    while not over:
        mask = env.action_masks() if hasattr(env, "action_masks") else info.get("action_mask")
        action = policy.act(observation, mask)
        observation, _, terminated, truncated, info = env.step(action)
        over = terminated or truncated
        yield action


def _parallel_game(env, policies, seed):
    observations, _ = env.reset(seed=seed)
    for policy in policies.values():
        policy.reset()
    while env.agents:
        actions = {agent: policies[agent].act(observations[agent]) for agent in env.agents}
        observations, *_ = env.step(actions)
        yield actions


def _turn_based_game(env, policies, seed):
    env.reset(seed=seed)
    for policy in policies.values():
        policy.reset()
    for agent in env.agent_iter():
        observation, _, terminated, truncated, _ = env.last()
        action = None if terminated or truncated else policies[agent].act(observation)
        env.step(action)
        yield action


def outcome(agent):
    """Return a trained agent's logged figures and its subclass's state; and its weights."""
    with open(agent.run_dir / "results.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    prefixes = ("step", "loss_", "schedule_", "train_return", "eval_return", "self_play_")
    figures = {
        name: [float(row[name]) for row in rows if row[name]]
        for name in rows[0]
        if name.startswith(prefixes)
    }
    if hasattr(agent, "kept_state"):
        figures["kept_state"] = agent.kept_state()
    first, *others = agent.policy.all_policies
    weights = dict(first.state_dict())
    for policy in others:
        weights[policy.player] = dict(policy.state_dict())
    return figures, weights


def resume_copy(run, overrides, copy):
    shutil.copytree(run, copy)
    agent = PPO.resume(copy, overrides)
    agent.train()
    return agent


def _new_agent(project, name, folder):
    config = dict(project.CONFIGS[name])
    for section, keys in COMMON.items():
        config[section] = keys | config.get(section, {})
    config["run"]["dir"] = str(folder)
    return PPO(config)


def _train_until_interrupted(agent):
    hook = type(agent).on_iteration_end

    def interrupt(self, metrics):
        hook(self, metrics)
        if self.steps == INTERRUPTED_AT:
            signal.raise_signal(signal.SIGTERM)

    with mock.patch.object(type(agent), "on_iteration_end", interrupt), suppress(KeyboardInterrupt):
        agent.train()


def _make_run(project, name, target):
    run = Path("runs", name)
    if name in project.FINISHED:
        _new_agent(project, name, run).train()
    else:
        _train_until_interrupted(_new_agent(project, name, run))
    (run / "checkpoints" / "previous.pt").unlink()  # to save space
    (run / ".lock").unlink(missing_ok=True)

    expected = {"actions": {which: play(project, run, which) for which in ("last", "best")}}
    assert expected["actions"]["last"] != expected["actions"]["best"], f"{name}: try another seed"
    weights = {}
    for how, overrides in RESUMES.items():
        expected[how], weights[how] = outcome(resume_copy(run, overrides, Path(how, name)))
    unbroken = _new_agent(project, name, Path("unbroken", name))
    unbroken.train()
    assert outcome(unbroken)[0] == expected["unchanged"], f"{name} does not resume exactly"

    shutil.copytree(run, target / name)
    rounded = json.loads(json.dumps(expected), parse_float=lambda text: float(f"{float(text):.7g}"))
    (target / f"{name}.json").write_text(json.dumps(rounded) + "\n")
    torch.save(weights, target / f"{name}_weights.pt")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the project module, and no runs yet")
    target = parser.parse_args().folder.resolve()
    if any(target.glob("*/checkpoints")):
        parser.error(f"{target} already holds runs")
    # The files must say nothing of the machine. A run names the folders of its modules unless
    # they are installed, and describes the system in run.json.
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        mock.patch("platform.platform", return_value="Linux"),
    ):
        installed = Path(folder, "site-packages")
        installed.mkdir()
        shutil.copy(project_file(target), installed)
        sys.path.insert(0, str(installed))
        project = importlib.import_module(project_file(target).stem)
        for name in project.CONFIGS:
            _make_run(project, name, target)


if __name__ == "__main__":
    main()
