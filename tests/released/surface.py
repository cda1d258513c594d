"""Reads what users' programs can rely on, and compares it with what has been released.

For a release, list its newly documented members in MEMBERS and run
`python -m tests.released.surface`. That adds today's surface to surface.json, and refuses to if
anything released has gone.
"""

import argparse
import configparser
import csv
import importlib
import inspect
import json
import sys
import tempfile
from contextlib import chdir, suppress
from pathlib import Path
from typing import Literal, get_args, get_origin
from unittest import mock

import gymnasium as gym
import torch
from gymnasium import spaces
from pydantic import BaseModel
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ppo
from ppo.experiments.sweep_file import Range, SweepFile

SNAPSHOT = Path(__file__).with_name("surface.json")
CHECKOUT = Path(ppo.__file__).parent.parent

_DISTRIBUTION = "log_prob entropy sample mode"
# The members that the manual documents, by the object that `examples` has under the same name.
MEMBERS = {
    "PPO class": "resume Options network_class",
    "PPO": """train evaluate stop close collect estimate update minibatch_step objective forward
        step_schedules prepare on_train_start build_optimizer on_iteration_start compute_rewards
        compute_advantages policy_loss value_loss entropy_loss losses on_iteration_end on_train_end
        config options scheduled observation_space action_space policy network optimizer device
        steps iteration run_dir""",
    "Policy": """act reset to_frames to_states action_repeat markov_length observation_space
        action_space vocabulary config""",
    "Rollout": """observations states next_states actions masks rewards terminated truncated ended
        values next_values log_probs valid extras score""",
    "Batch": """states actions old_log_probs old_values advantages returns extras masks indices
        priorities probabilities weights mean""",
    "nested states": "__getitem__ items",
    "Output": "value distribution features extras log_prob ratio",
    "ActorCritic": """build_body forward decide value_parameters input_shape feature_size encoder
        policy_body memory action_head value_body value_head value_encoder spec""",
    "ActorCritic.spec": "observation_space action_space config options",
    "Dict distribution": f"{_DISTRIBUTION} parts",
    "Discrete distribution": f"{_DISTRIBUTION} logits probs",
    "MultiDiscrete distribution": f"{_DISTRIBUTION} logits probs",
    "MultiBinary distribution": f"{_DISTRIBUTION} logits probs",
    "gaussian distribution": f"{_DISTRIBUTION} mean std",
    "squashed distribution": f"{_DISTRIBUTION} mean std",
    "beta distribution": f"{_DISTRIBUTION} mean std",
    "Evaluation": """episodes mean_return std_return mean_length success_rate returns lengths
        successes capped_episodes stuck_steps random_actions to_dict""",
    "Scheduler": "value step value_at iteration is_trainable state_dict load_state_dict",
    "CustomLRScheduler": "step",
    "flatten preprocessor": "transform size shape observation_space",
    "stack preprocessor": "transform size shape observation_space",
    "Vocabulary class": "from_texts PAD UNK MASK",
    "Vocabulary": "encode decode tokens __getitem__ __contains__ __len__ __iter__ __add__ __eq__",
    "ConfigError": "key place",
    "EnvError": "env",
    "NonFiniteError": "report tensors",
}


class Sampler(gym.Env):
    """Random observations, and one action of each kind. It reports a success and a cost."""

    observation_space = spaces.Dict(position=spaces.Box(-1, 1, (2,)), gear=spaces.Discrete(3))
    action_space = spaces.Dict(
        Box=spaces.Box(-1, 1, (1,)),
        Discrete=spaces.Discrete(2),
        MultiDiscrete=spaces.MultiDiscrete([2, 3]),
        MultiBinary=spaces.MultiBinary(2),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        info = {"is_success": True, "cost": 1.0}
        return self.observe(), 1.0, self.t == 3, False, info

    def observe(self):
        return {"position": self.np_random.random(2, "float32"), "gear": self.t % 3}


class Witness(ppo.PPO):
    """Keeps the objects that a subclass's methods receive."""

    received = {}  # noqa: RUF012 (on the class, so that no checkpoint holds them)

    def compute_advantages(self, rollout):
        self.received["Rollout"] = rollout
        return super().compute_advantages(rollout)

    def losses(self, batch, output):
        self.received.update(Batch=batch, Output=output)
        return super().losses(batch, output)


def _train(folder, distribution):
    """Train for one iteration, with every key set that adds a metric."""
    env = {"backend": "sync", "info_keys": ["cost"], "score_range": [0, 3], "max_restarts": 1}
    learning = {"total_steps": 8, "rollout_steps": 4, "epochs": 1, "max_rollbacks": 1}
    if distribution != "beta":
        learning["std"] = {"initial_value": 0.5, "decay_type": "linear"}
    config = {
        "env": {"num_envs": 2, **env},
        "network": {"policy": [4]},
        "ppo": {"distribution": distribution, "value_learning_rate": 1e-3, **learning},
        "eval": {"every": 8, "episodes": 1},
        "run": {"dir": folder, "device": "cpu", "engine": "eager", "verbose": False},
    }
    agent = Witness(config, env=Sampler)
    evaluation = agent.train()
    return {"PPO": agent, "Evaluation": evaluation, **Witness.received}


def examples():
    """Make a real object for each entry of MEMBERS. The runs go into the working folder."""
    found = {}
    for name in "beta", "squashed", "gaussian":
        found |= _train(name, name)
        found[f"{name} distribution"] = found["Output"].distribution.parts["Box"]
    for name in "Discrete", "MultiDiscrete", "MultiBinary":
        found[f"{name} distribution"] = found["Output"].distribution.parts[name]
    for mode in "flatten", "stack":
        found[f"{mode} preprocessor"] = ppo.get_preprocessor(Sampler.observation_space, mode)
    optimizer = ppo.get_optimizer(torch.nn.Linear(1, 1))
    return found | {
        "PPO class": ppo.PPO,
        "Policy": ppo.load_policy("gaussian"),
        "nested states": found["Batch"].states,
        "ActorCritic": found["PPO"].network,
        "ActorCritic.spec": found["PPO"].network.spec,
        "Dict distribution": found["Output"].distribution,
        "Scheduler": ppo.get_scheduler(0.5),
        "CustomLRScheduler": ppo.CustomLRScheduler(optimizer, {"initial_value": 0.1}, 10),
        "Vocabulary class": ppo.Vocabulary,
        "Vocabulary": ppo.Vocabulary(["go"]),
        "ConfigError": ppo.ConfigError("bad"),
        "EnvError": ppo.EnvError("bad"),
        "NonFiniteError": ppo.NonFiniteError("bad"),
    }


# Reading the surface. Each function returns sections of the snapshot.


def signature_text(function, skip=0, by_position=False):
    """Write a signature as Python, without its annotations and its first `skip` parameters."""
    parameters = []
    for parameter in list(inspect.signature(function).parameters.values())[skip:]:
        parameter = parameter.replace(annotation=parameter.empty)
        if by_position:
            parameter = parameter.replace(kind=parameter.POSITIONAL_ONLY)
        parameters.append(parameter)
    return str(inspect.Signature(parameters)).replace("<factory>", "'<factory>'")


def _visible_bases(cls):
    """List the base classes that a user can name: our public ones, and other packages'."""
    for base in cls.__bases__:
        is_ours = base.__module__.partition(".")[0] == "ppo"
        if base is not object and (not is_ours or base.__name__ in ppo.__all__):
            yield base.__name__
        if is_ours:
            yield from _visible_bases(base)


def read_names():
    names, bases = {}, {}
    for name in ppo.__all__:
        value, names[name] = getattr(ppo, name), "no signature"
        if inspect.isfunction(value):
            names[name] = signature_text(value)
        elif inspect.isclass(value):
            bases[name] = sorted(set(_visible_bases(value)))
            if inspect.isfunction(value.__init__) and not issubclass(value, BaseModel):
                names[name] = signature_text(value.__init__, skip=1)
    return {"names": names, "base classes": bases}


def _describe_member(owner, name):
    value = getattr(owner, name)
    if inspect.ismethod(value) or inspect.isfunction(value):
        return signature_text(value, by_position=name.startswith("__"))
    declared = getattr(type(owner), name, None)
    return "read-only" if isinstance(declared, property) and not declared.fset else "attribute"


def read_members(objects):
    members = {}
    for owner, names in MEMBERS.items():
        present = [name for name in names.split() if hasattr(objects[owner], name)]
        members[owner] = {name: _describe_member(objects[owner], name) for name in present}
    return {"members": members}


def _find_keys(annotation, key, found):
    """Add to `found` the dotted keys below a type, each with its choices."""
    if get_origin(annotation) is Literal:
        found[key] += get_args(annotation)
    elif inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            below = f"{key}.{name}" if key else name
            found[below] = []
            _find_keys(field.annotation, below, found)
    else:
        for argument in get_args(annotation):
            _find_keys(argument, key, found)
    return found


def read_keys():
    keys = _find_keys(ppo.Config, "", {})
    with suppress(ppo.ConfigError):  # the loader consumes this key, so Config has no field for it
        ppo.load_config({"extends": "cartpole"})
        keys["extends"] = []
    return {
        "config keys": keys,
        "sweep keys": _find_keys(SweepFile, "", {}) | _find_keys(Range, "space.KEY", {}),
    }


def read_packaging():
    setup = configparser.ConfigParser()
    setup.read(CHECKOUT / "setup.cfg")
    scripts = setup["options.entry_points"]["console_scripts"].strip().splitlines()
    return {
        "shipped configs": sorted(path.stem for path in (CHECKOUT / "configs").glob("*.yaml")),
        "extras": list(setup["options.extras_require"]),
        "programs": [line.partition("=")[0].strip() for line in scripts],
    }


def _actions_of(module):
    """Catch the arguments that a command declares, by stopping it as it begins to parse."""
    stop = mock.create_autospec(argparse.ArgumentParser.parse_args, side_effect=SystemExit)
    parsing = mock.patch.multiple(
        argparse.ArgumentParser, parse_args=stop, parse_intermixed_args=stop
    )
    with parsing, suppress(SystemExit):
        importlib.import_module(f"ppo.{module}").main([])
    return stop.call_args.args[0]._actions


def _describe_arguments(actions):
    arguments, position = {}, 0
    for action in actions:
        facts = {"values": 1 if action.nargs is None else action.nargs}
        # Whether argparse calls a positional of any length required depends on Python's version.
        if action.required and action.nargs not in ("*", argparse.REMAINDER):
            facts["required"] = True
        if action.choices:
            facts["choices"] = list(action.choices)
        if action.nargs != 0 and action.default is not None:
            facts["default"] = action.default
        if action.option_strings:
            arguments |= {flag: dict(facts) for flag in action.option_strings}
        else:
            position += 1
            arguments[f"argument {position}"] = facts
    return arguments


def read_commands():
    commands = {"ppo": _describe_arguments(_actions_of("__main__"))}
    for name in commands["ppo"]["argument 1"]["choices"]:
        commands[f"ppo {name}"] = _describe_arguments(_actions_of(name))
    return {"commands": commands}


def _dotted_keys(data, prefix=""):
    if isinstance(data, list):
        for item in data:
            yield from _dotted_keys(item, prefix)
    elif isinstance(data, dict):
        for key, value in data.items():
            yield prefix + key
            yield from _dotted_keys(value, f"{prefix}{key}.")


def read_run_folder():
    """Read what a small run writes, once it has also been resumed."""
    run = Path("resumed")
    _train(run.name, "gaussian")
    Witness.resume(run, ["ppo.total_steps=16"], env=Sampler).train()
    with open(run / "results.csv", newline="") as file:
        columns = next(csv.reader(file))
    tags = EventAccumulator(str(run)).Reload().Tags()
    files = [path.relative_to(run).as_posix() for path in run.rglob("*.*")]
    return {
        "run files": sorted(name for name in files if not name.startswith((".", "events."))),
        "results.csv columns": sorted(columns),
        "TensorBoard tags": sorted(tags["scalars"] + tags["images"]),
        "run.json keys": sorted(set(_dotted_keys(json.loads((run / "run.json").read_text())))),
        "checkpoint keys": sorted(torch.load(run / "checkpoints" / "last.pt", weights_only=True)),
    }


def read_surface(objects):
    return (
        read_names()
        | read_members(objects)
        | read_keys()
        | read_packaging()
        | read_commands()
        | read_run_folder()
    )


# Comparing two surfaces.


def _parse_signature(text):
    return inspect.signature(eval(f"lambda {text[1:-1]}: None")).parameters


def accepts_every_call(old_text, new_text):
    """Whether each call that fits the old signature fits the new one, and means the same."""
    old, new = _parse_signature(old_text), _parse_signature(new_text)
    kinds = inspect.Parameter
    variadic, in_order, kept = (kinds.VAR_POSITIONAL, kinds.VAR_KEYWORD), list(new.values()), set()
    for position, before in enumerate(old.values()):
        if before.kind is kinds.KEYWORD_ONLY:
            now = new.get(before.name)
        elif before.kind is kinds.VAR_KEYWORD:
            now = in_order[-1] if in_order else None
        else:
            now = in_order[position] if position < len(in_order) else None
        if now is None:
            return False
        loosened = before.kind not in variadic and now.kind is kinds.POSITIONAL_OR_KEYWORD
        if now.kind is not before.kind and not loosened:
            return False
        if before.kind is kinds.POSITIONAL_OR_KEYWORD and now.name != before.name:
            return False
        if before.default is not kinds.empty and repr(now.default) != repr(before.default):
            return False
        kept.add(now.name)
    added = [parameter for parameter in in_order if parameter.name not in kept]
    return all(p.default is not kinds.empty or p.kind in variadic for p in added)


def _still_holds(old, new):
    if old == "no signature" or (old, new) == ("read-only", "attribute"):
        return True
    if all(isinstance(text, str) and text.startswith("(") for text in (old, new)):
        return accepts_every_call(old, new)
    return old == new


def _losses(old, new, place):
    if not isinstance(old, dict | list):
        if not _still_holds(old, new):
            yield f"{place} was {old}, and is now {new}"
        return
    for name in old:
        if name not in new:
            if name != "required":  # an argument may become optional
                yield f"{place}: {name} has gone"
        elif isinstance(old, dict):
            yield from _losses(old[name], new[name], f"{place}: {name}")


def broken_promises(released, today):
    """List what has gone or changed incompatibly, in the sections that `today` has."""
    problems = []
    for section in today:
        problems += _losses(released.get(section, []), today[section], section)
    for command, arguments in today.get("commands", {}).items():
        before = released["commands"].get(command, arguments)
        for name, facts in arguments.items():
            if "required" in facts and "required" not in before.get(name, {}):
                problems.append(f"commands: {command}: {name} is now required")
    return problems


def add_to_snapshot(today, path):
    if path.exists():
        released = json.loads(path.read_text())
        problems = [f"{section} has gone" for section in released if section not in today]
        if problems := problems + broken_promises(released, today):
            sys.exit("\n".join([*problems, f"{path.name} is unchanged."]))
    for owner, names in MEMBERS.items():
        if absent := set(names.split()) - today["members"][owner].keys():
            sys.exit(f"MEMBERS lists {min(absent)} for {owner}, which has no such member.")
    path.write_text(json.dumps(today, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        surface = read_surface(examples())
    add_to_snapshot(surface, SNAPSHOT)
