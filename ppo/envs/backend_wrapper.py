"""The base class of a backend that changes part of another backend's behaviour."""

from typing import Any

from ppo.arrays import Array
from ppo.envs.access.changes import Change, ChangeLog
from ppo.envs.access.requests import Answer, Request
from ppo.envs.backend import Backend, Step
from ppo.errors import EnvError


class _InnerField:
    """A field that reads the inner backend's, until the wrapper assigns a value of its own."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, wrapper: "BackendWrapper | None", owner: type) -> Any:
        return self if wrapper is None else getattr(wrapper.inner, self._name)


class BackendWrapper(Backend):
    """Forwards every field and method of `Backend` to `inner`. Override what should differ."""

    name: Any = _InnerField()
    reason: Any = _InnerField()
    env_name: Any = _InnerField()
    num_envs: Any = _InnerField()
    observation_space: Any = _InnerField()
    action_space: Any = _InnerField()
    observation_layout: Any = _InnerField()
    action_layout: Any = _InnerField()
    time_limit: Any = _InnerField()
    is_simulator: Any = _InnerField()
    idles: Any = _InnerField()
    parallel: Any = _InnerField()
    device: Any = _InnerField()
    is_on_gpu: Any = _InnerField()
    envs: Any = _InnerField()
    mask_reader: Any = _InnerField()
    masks: Any = _InnerField()
    restarts: Any = _InnerField()
    doubt: Any = _InnerField()
    changes: Any = _InnerField()

    def __init__(self, inner: Backend) -> None:
        self.inner = inner  # which holds all that Backend.__init__ would set

    def reset(self, seed: int) -> Array:
        return self.inner.reset(seed)

    def step(self, actions: Array) -> Step:
        return self.inner.step(actions)

    def restart(self, envs: Array) -> Array:
        return self.inner.restart(envs)

    def begin_training(self, seed: int, mid_run: bool) -> None:
        self.inner.begin_training(seed, mid_run)

    def close(self) -> None:
        self.inner.close()

    def state_dict(self) -> dict[str, Any]:
        return self.inner.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> Array | None:
        return self.inner.load_state_dict(state)

    def answer(self, request: Request) -> dict[int, Answer]:
        return self.inner.answer(request)

    def note_change(self, change: Change) -> None:
        self.inner.note_change(change)

    def adopt_changes(self, log: ChangeLog, applied: int) -> None:
        self.inner.adopt_changes(log, applied)

    def spend_restart(self, error: EnvError) -> None:
        self.inner.spend_restart(error)

    def take_failures(self) -> list[EnvError]:
        return self.inner.take_failures()
