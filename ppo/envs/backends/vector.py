"""The backend for a Gymnasium VectorEnv: any autoreset mode, on arrays or tensors."""

from collections.abc import Mapping
from typing import Any

from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from ppo import arrays
from ppo.arrays import Array
from ppo.config.keys import Config
from ppo.envs.access.answering import answers_of_vector_env, repeat_changes
from ppo.envs.access.changes import ChangeLog
from ppo.envs.access.requests import Answer, Request
from ppo.envs.backend import Backend, Step
from ppo.envs.backends.conventions import (
    check_count,
    explain,
    named_autoreset_mode,
    switch_off_checker,
)
from ppo.envs.infos import batched_info, reporting_envs
from ppo.envs.terms import read_terms
from ppo.envs.wrappers import CopyObservation
from ppo.errors import ConfigError, PPOError, warn
from ppo.spaces.kinds import Space
from ppo.spaces.mask_format import MASK_KEY
from ppo.system.readback import when_any

_FINAL_KEYS = ("final_obs", "final_observation")  # the second is from before Gymnasium 1.0


class VectorBackend(Backend):
    """Steps a Gymnasium VectorEnv, and translates its autoreset mode into `Step`'s convention.

    The vector env is closed with the backend only if it is `owned`. Unless it is exactly
    Gymnasium's sync or async class, the constructor resets it once, with seed 0.
    """

    name = "vector"
    envs: VectorEnv[Any, Any, Any]
    can_restart: bool  # whether it can reset some envs and leave the others
    _final_observation_advice = (
        "Return it as info['final_obs'], or correct metadata['autoreset_mode'] if the env does not "
        "reset within the same step."
    )

    def __init__(self, envs: VectorEnv[Any, Any, Any], config: Config, owned: bool) -> None:
        spaces = self._observation_space_of(envs), envs.single_action_space
        super().__init__(envs.num_envs, *spaces, config)
        self.envs = envs
        self.time_limit = envs.spec.max_episode_steps if envs.spec else None
        self.env_name = envs.spec.id if envs.spec else type(envs.unwrapped).__name__
        self.mode = self._autoreset_mode()
        self.idles = self.mode is AutoresetMode.NEXT_STEP
        self.reason = f"the given {type(envs).__name__}, autoreset mode {self.mode.value}"
        base = envs.unwrapped
        # Others, such as Gymnasium's native CartPole, ignore a reset mask and reset every env.
        self.can_restart = self.mode is AutoresetMode.DISABLED or isinstance(
            base, SyncVectorEnv | AsyncVectorEnv
        )
        self.parallel = isinstance(base, AsyncVectorEnv)
        self._owned = owned
        self._trains = False  # whether anything is learned from its steps
        if isinstance(base, SyncVectorEnv):
            for env in base.envs:
                switch_off_checker(env)
        # In same-step mode Gymnasium does not copy `final_obs` before the reset, which an env
        # that reuses its array overwrites. We can prevent that in this process, but not in workers.
        same_step = self.mode is AutoresetMode.SAME_STEP
        self._distrust_final = same_step and isinstance(base, AsyncVectorEnv)
        if same_step and isinstance(base, SyncVectorEnv):
            base.envs = [
                env if isinstance(env, CopyObservation) else CopyObservation(env)
                for env in base.envs
            ]
        # Only a reset shows whether a vector env works on tensors.
        if type(envs) not in (SyncVectorEnv, AsyncVectorEnv):
            parts = arrays.named(self._copy(self._call("reset", seed=0)[0], self.num_envs)).values()
            devices = {part.device if arrays.is_tensor(part) else None for part in parts}
            if len(devices) > 1:
                raise ConfigError(
                    "the parts of a vector env's observation must all be tensors on one device, or "
                    "all be NumPy arrays and text"
                )
            (self.device,) = devices
            if self.device is not None and self.device.type not in ("cpu", "cuda"):
                raise ConfigError(
                    f"the env's tensors are on {self.device}, but only the CPU and CUDA are "
                    "supported. Build it on the CPU",
                    "env.id",
                )

    def reset(self, seed: int) -> Array:
        result, infos = self._call("reset", seed=seed)
        self._latest = self._copy(result, self.num_envs)
        self._idle = arrays.per_env(self._latest, False)
        self.mask_reader.settle(self.envs, result, infos)
        self._read_masks(result, infos, ~self._idle)
        return self._latest

    def step(self, actions: Array) -> Step:
        if self.device is not None:
            actions = self._as_tensor(actions)
        result, rewards, terminated, truncated, infos = self._call(
            "step", self.action_layout.nested_batch(actions)
        )
        observations = self._copy(result, self.num_envs)
        rewards = self._one_each(rewards, observations, float, "rewards")
        terminated = self._one_each(terminated, observations, bool, "terminations")
        truncated = self._one_each(truncated, observations, bool, "truncations")
        step = self._translate(observations, rewards, terminated, truncated, result, infos)
        self._annotate(step, infos)
        self._latest = step.observations
        return step

    def _annotate(self, step: Step, infos: Mapping[str, Any]) -> None:
        """Add to a step what is only logged."""
        if self.device is not None:
            step.terms = read_terms(infos, step.ended)

    def _translate(
        self,
        observations: Array,
        rewards: Array,
        terminated: Array,
        truncated: Array,
        result: Any,
        infos: Mapping[str, Any],
    ) -> Step:
        """Build the Step that these results mean in the env's autoreset mode."""
        info = self._info_reader.read_batch(infos, ~self._idle, {})
        self.mask_reader.notice_late_mask(infos)
        step = Step(observations, rewards, terminated, truncated, observations, self._idle, info)
        if self.mask_reader.active:
            self._read_masks(result, infos, ~step.ended | (self.mode is AutoresetMode.SAME_STEP))
        if self.mode is AutoresetMode.DISABLED:
            return self._step_with_resets(observations, rewards, terminated, truncated, info)
        if self.mode is AutoresetMode.NEXT_STEP:
            self._idle = step.ended
            return step
        step.started = step.ended
        if self.is_on_gpu or step.ended.any():  # asking a GPU would take longer than the work
            if infos.get("final_info") is not None:
                info = self._info_reader.read_batch(infos, ~step.ended, {})
                final = batched_info(infos["final_info"])
                step.info = self._info_reader.read_batch(final, step.ended, info)
            step.next_observations = self._next_observations(step, infos)
            self._check_final_observations(step)
        return step

    def begin_training(self, seed: int, mid_run: bool) -> None:
        self._trains = True

    def restart(self, envs: Array) -> Array:
        observations, infos = self._call("reset", options={"reset_mask": arrays.copy(envs)})
        self._read_masks(observations, infos, envs)
        return self._copy(observations, self.num_envs)[envs]

    def state_dict(self) -> dict[str, Any]:
        if not hasattr(self.envs, "state_dict"):
            return {}
        ours = {"idle": self._idle, "masks": self.masks, "latest": self._latest}
        return {"vector": self.envs.state_dict(), **ours}

    def load_state_dict(self, state: dict[str, Any]) -> Array | None:
        if "vector" not in state or not hasattr(self.envs, "load_state_dict"):
            return super().load_state_dict(state)
        self.envs.load_state_dict(state["vector"])
        self._trains = True
        self._idle = arrays.convert(state["idle"], self._idle, bool)
        if (latest := state.get("latest")) is not None:
            self._latest = latest if self.device is None else self._as_tensor(latest)
        if state["masks"] is not None:
            self.masks = arrays.convert(state["masks"], self._idle, bool)
        return None

    def answer(self, request: Request) -> dict[int, Answer]:
        return answers_of_vector_env(request, self.envs)

    def adopt_changes(self, log: ChangeLog, applied: int) -> None:
        self.changes = log
        repeat_changes(log.pending(None, applied), self._answers_if_any, self._warn_once)

    def _answers_if_any(self, request: Request) -> list[Answer]:
        try:
            return list(self.answer(request).values())
        except PPOError as error:  # it was made on another kind of backend
            return [Answer(error=error)]

    def close(self) -> None:
        if self._owned:
            self.envs.close()

    def _autoreset_mode(self) -> AutoresetMode:
        # The attribute first: some vector envs share one metadata dict between instances.
        envs = self.envs
        mode = getattr(envs.unwrapped, "autoreset_mode", None) or envs.metadata.get(
            "autoreset_mode"
        )
        if mode is None:
            raise ConfigError(
                f"{type(envs).__name__} does not say when it resets. Set its "
                "metadata['autoreset_mode'] to a gymnasium.vector.AutoresetMode"
            )
        return named_autoreset_mode(mode)

    def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        """Call the vector env's `step` or `reset`, and explain a failure."""
        try:
            result = getattr(self.envs, method)(*args, **kwargs)
        except Exception as error:
            raise explain(error, None, method) from error
        check_count(result, "The vector env", method)
        return *result[:-1], batched_info(result[-1])

    def _one_each(self, values: Any, like: Array, dtype: type, name: str) -> Array:
        """Convert the rewards or the ends of a step to an array of [env]."""
        try:
            return arrays.convert(values, like, dtype).reshape(self.num_envs)
        except (TypeError, ValueError, RuntimeError):
            raise PPOError(
                f"The vector env returned the {name} {values!r:.80}. Make them one "
                f"{dtype.__name__} for each of its {self.num_envs} envs."
            ) from None

    def _observation_space_of(self, envs: VectorEnv[Any, Any, Any]) -> Space:
        return envs.single_observation_space

    def _read_masks(self, observations: Any, infos: Mapping[str, Any], envs: Array) -> None:
        """Renew the masks of `envs`, which are about to act."""
        reader = self.mask_reader
        if not reader.active:
            return
        try:
            rows = reader.read(self.envs, observations, infos, "the vector env", self.num_envs)
        except PPOError:
            if envs.any():
                raise
            return  # no env needs a mask
        if reader.source == "info":
            when_any(envs & ~reporting_envs(infos, MASK_KEY, envs), self._lacks_masks)
        rows = arrays.convert(rows, envs, bool)
        before = rows if self.masks is None else self.masks
        self.masks = arrays.where_rows(envs, rows, before)

    def _lacks_masks(self, silent: Array) -> None:
        raise self.mask_reader.missing(f"env {silent.tolist().index(True)}")

    def _as_tensor(self, array: Array) -> Array:
        return arrays.to_device(array, self.device)

    def _copy(self, observations: Any, count: int) -> Array:
        return arrays.copy(self._batch(observations, count))

    def _next_observations(self, step: Step, infos: Mapping[str, Any]) -> Array:
        """What the actions led to. Same-step autoreset puts an episode's last one in info."""
        final = next((infos[key] for key in _FINAL_KEYS if infos.get(key) is not None), None)
        if final is None:
            when_any(step.ended, lambda _: self._lacks_final_observations())
            return arrays.where_rows(step.ended, self._latest, step.observations)
        if (dense := self._dense(final, step.observations)) is not None:
            merged = arrays.where_rows(step.ended, dense, step.observations)
            return self._batch(self.observation_layout.nested_batch(merged), self.num_envs)
        observations = arrays.copy(step.observations)
        if step.ended.any():
            try:
                observations[step.ended] = self._final_rows(final, step.ended)
            except (PPOError, IndexError, ValueError) as error:
                raise PPOError(
                    f"info['final_obs'] must hold a whole observation for each of the "
                    f"{self.num_envs} envs, whether it has ended or not. {error}"
                ) from None
        return observations

    def _dense(self, final: Any, like: Array) -> Array | None:
        """Pack final observations that are tensors like `like`, with a row for every env."""
        layout, parts = self.observation_layout, {}
        for name, other in arrays.named(like).items():
            part: Any = layout.part_of(final, name) if layout.holds(final, name) else None
            if not (arrays.is_tensor(part) and arrays.is_tensor(other)):
                return None
            if part.numel() != other.numel() or part.shape[:1] != other.shape[:1]:
                return None
            parts[name] = self._as_tensor(part.detach()).reshape(other.shape)
        return layout.pack(parts)

    def _final_rows(self, final: Any, ended: Array) -> Array:
        """Pack the final observations of the `ended` episodes alone."""
        if self.observation_layout.nested and isinstance(final, Mapping | tuple):
            batch = self._copy(final, self.num_envs)[ended]
        elif isinstance(final, list | tuple) or arrays.is_text_array(final):  # an object per env
            pairs = zip(final, ended.tolist(), strict=True)
            final = [observation for observation, over in pairs if over]
            batch = self._copy(final, len(final))
        else:
            rows = ended if arrays.is_tensor(final) else arrays.to_numpy(ended)
            batch = self._copy(final[rows], int(ended.sum()))
        return batch if self.device is None else self._as_tensor(batch)

    def _lacks_final_observations(self) -> None:
        """Say that an episode has ended without one. Simulators on tensors often give none."""
        if self.device is None and not self.is_simulator:
            raise PPOError(
                "The vector env declares same-step autoreset, but ended an episode without "
                "info['final_obs']. Add it, or correct metadata['autoreset_mode']."
            )
        if not self._trains:
            return
        self._warn_once(
            "The env gives no final observation, so an episode that times out is bootstrapped "
            f"from the value of the state in which it last acted. {self._final_observation_advice}"
        )

    def _check_final_observations(self, step: Step) -> None:
        """At the first truncation, warn if the reset seems to have overwritten `final_obs`."""
        if self._distrust_final and (cut := step.truncated).any():
            self._distrust_final = False
            compared = step.next_observations[cut], step.observations[cut], self._latest[cut]
            if any(arrays.named(arrays.each(_looks_overwritten, *compared)).values()):
                warn(
                    "info['final_obs'] equals the next episode's first observation. If the env "
                    "reuses one array, the reset has overwritten it and truncated episodes "
                    "bootstrap from the wrong state: return a copy, or use next-step autoreset."
                )


def _looks_overwritten(final: Array, following: Array, before: Array) -> bool:
    return bool(final.ndim > 1 and (final == following).all() and (final != before).any())
