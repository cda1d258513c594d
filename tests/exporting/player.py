"""Plays whole episodes from an ONNX file, as the manual describes, with neither torch nor ppo."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from gymnasium.envs.registration import load_env_creator

TYPES = {"float": np.float32, "double": np.float64, "bool": bool}


def play(file, env, seed):
    session = onnxruntime.InferenceSession(file)
    inputs, actions = {}, []
    for each in session.get_inputs():
        kind = each.type[7:-1]
        inputs[each.name] = np.zeros([1, *each.shape[1:]], TYPES.get(kind, kind))
    (observation, info), over = env.reset(seed=seed), False
    while not over:
        for name, tensor in inputs.items():
            if name.startswith("observation"):
                part = observation
                for key in name.split(".")[1:]:
                    part = part[key]
                tensor[0] = token_ids(part, file) if isinstance(part, str) else part
        if "mask" in inputs:
            inputs["mask"][0] = info["action_mask"]["lamp"]
        if "started" in inputs:
            inputs["started"][0] = not actions
        names = [each.name for each in session.get_outputs()]
        outputs = dict(zip(names, session.run(None, inputs), strict=True))
        inputs |= {name[5:]: each for name, each in outputs.items() if name.startswith("next_")}
        parts = {name[7:]: each[0] for name, each in outputs.items() if name.startswith("action")}
        actions.append(np.concatenate([np.ravel(each) for each in parts.values()]).tolist())
        observation, _, terminated, truncated, info = env.step(parts.get("", parts))
        over = terminated or truncated or len(actions) == 50
    return actions


def token_ids(text, file):
    vocabulary = json.loads(Path(file).with_suffix(".vocabulary.json").read_text())
    ids = [vocabulary["tokens"].index(each) for each in re.findall(vocabulary["pattern"], text)]
    return ids + [0] * (vocabulary["length"] - len(ids))


if __name__ == "__main__":
    episodes = [play(sys.argv[1], load_env_creator(sys.argv[2])(), seed) for seed in range(5)]
    assert not {"torch", "ppo"} & sys.modules.keys()
    print(json.dumps(episodes))
