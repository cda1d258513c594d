"""Playing the policy's best actions through an engine, which makes frequent evaluations cheap."""

import torch

from ppo import arrays
from ppo.arrays import Array
from ppo.engines.choice import EngineChoice
from ppo.engines.engine import Engine
from ppo.policy.acting import acting_step
from ppo.policy.policy import Policy, require_finite_in_acting
from ppo.rollout.network_program import network_program


class RecordedPlayer:
    """Stands in for `policy.fork()` on the CPU, for deterministic play in a fixed number of envs.

    Its inputs and its past stay in the same tensors, so that an engine can record its step.
    """

    def __init__(self, policy: Policy, choice: EngineChoice) -> None:
        self._policy = policy
        self._frames: Array = None
        self._masks: torch.Tensor | None = None
        self._is_prepared = False
        self.engine = Engine(network_program("evaluation step", self._step, policy.network), choice)

    def begin(self, num_envs: int) -> bool:
        """Get ready for a new episode in each env. Returns False if it cannot play them."""
        if not self.engine.replays:
            return False
        if self._frames is None:
            self._frames = self._policy.preprocessor.blank(num_envs)
            self._past = self._policy.blank_past(self._frames)
            self._started = torch.ones(num_envs, dtype=torch.bool)
        self._started.fill_(True)
        self._is_prepared = False
        return num_envs == len(self._started)

    def reset(self, envs: Array) -> None:
        """Clear the stacked frames and the memory of the envs that are marked."""
        self._started[torch.as_tensor(envs)] = True

    @torch.no_grad()
    def act_on_batch(self, batch: Array, masks: Array, deterministic: bool) -> Array:
        """Act on packed arrays and checked masks, as `Policy.act_on_batch` does."""
        assert deterministic
        frames = self._policy.needed_frames(batch)
        for name, part in arrays.named(frames).items():
            arrays.named(self._frames)[name].copy_(part)
        if masks is not None:
            if self._masks is None:
                self._masks = torch.empty(masks.shape, dtype=torch.bool)
            arrays.send(masks, self._masks)
        if not self._is_prepared:
            self.engine.prepare()
            self._is_prepared = True
        log_probs, *parts = (tensor.numpy() for tensor in self.engine.step())
        require_finite_in_acting("log-probability", log_probs)
        layout = self._policy.decode.layout
        return arrays.copy(layout.pack(dict(zip(layout.parts, parts, strict=True))))

    def _step(self) -> list[torch.Tensor]:
        """Return the actions' log-probabilities, and then each part of the actions."""
        policy = self._policy
        distribution, _, _, past = acting_step(
            policy.network,
            policy.to_states,
            self._frames,
            self._started,
            self._masks,
            self._past,
            padding=policy.padding_for(self._frames),
        )
        if self._past.stack is not None:
            arrays.each(torch.Tensor.copy_, self._past.stack, past.stack)
        if self._past.memory is not None and past.memory is not None:
            self._past.memory[:, : past.memory.shape[1]] = past.memory  # without the critic's part
        self._started.fill_(False)
        actions = distribution.mode
        return [distribution.log_prob(actions), *arrays.named(policy.decode(actions)).values()]
