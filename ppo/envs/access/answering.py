"""Answering a request for a whole vector env, and making earlier changes again."""

import pickle
from collections.abc import Callable, Iterable
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from ppo.envs.access.changes import NOT_REPEATED, Change
from ppo.envs.access.requests import Answer, Request, carry_out
from ppo.envs.layers import layers
from ppo.envs.simulators.adapter import Simulator, nested_envs
from ppo.errors import PPOError


def repeat_changes(
    changes: Iterable[Change],
    carry: Callable[[Request], Iterable[Answer]],
    warn_once: Callable[[str], None],
) -> None:
    """Make earlier changes again. If one fails, as when the env is now another, warn."""
    for change in changes:
        for answer in carry(change.request):
            if answer.error is not None:
                warn_once(f"{NOT_REPEATED} {answer.error}")
                break


def answers_of_vector_env(request: Request, envs: Any) -> dict[int, Answer]:
    """Carry out a request on a vector env. Without single envs in it, one answer serves all."""
    chosen = [index for index in range(envs.num_envs) if request.is_for(index)]
    base = envs.unwrapped
    if isinstance(base, SyncVectorEnv):
        return {i: carry_out(request, layers(base.envs[i]), f"env {i}") for i in chosen}
    if len(chosen) < envs.num_envs and request.method != "get_attr":
        raise PPOError(
            f"{request} cannot choose among the envs of a {type(base).__name__}. Leave out "
            "`indices`, or train on single envs with env.backend=sync or process."
        )
    if isinstance(base, AsyncVectorEnv):
        return _answers_of_gymnasiums_workers(request, base)
    if isinstance(envs, Simulator):
        return dict.fromkeys(chosen, carry_out(request, [*nested_envs(envs.env)], "the simulator"))
    return dict.fromkeys(chosen, carry_out(request, layers(envs), "the vector env"))


def _answers_of_gymnasiums_workers(request: Request, envs: AsyncVectorEnv) -> dict[int, Answer]:
    # Asked first, since any error in one of its workers closes them all.
    if not all(envs.call("has_wrapper_attr", request.name)):
        error = PPOError(f"{request} failed: the AsyncVectorEnv's envs have no such attribute.")
        return dict.fromkeys(range(envs.num_envs), Answer(error=error))
    args, kwargs = pickle.loads(request.pickled)
    if request.method == "call":
        values = envs.call(request.name, *args, **kwargs)
    else:
        method = "get_wrapper_attr" if request.method == "get_attr" else "set_wrapper_attr"
        values = envs.call(method, request.name, *args)
    return {env: Answer(value) for env, value in enumerate(values)}
