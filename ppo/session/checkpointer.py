"""Putting the saved parts of all ranks into one checkpoint, and taking them out again."""

from collections.abc import Sequence
from typing import Any

from ppo.config.keys import Config
from ppo.policy.loading import load_weights, policy_to_data
from ppo.policy.policy import Policy
from ppo.session.saved_part import Entries, Resumption, SavedPart
from ppo.system.ranks import Ranks


class Checkpointer:
    """Builds and restores the content of checkpoints, knowing nothing of the parts' insides."""

    def __init__(self, policy: Policy, parts: Sequence[SavedPart], ranks: Ranks) -> None:
        self._policy, self._parts, self._ranks = policy, parts, ranks

    def training_state(self, inexact: str | None = None) -> Entries:
        """Collect all parts from all ranks. In mid-iteration, `inexact` says what happened."""
        shared: Entries = {"inexact": inexact}
        local: Entries = {}
        for part in self._parts:
            entries = part.save(mid_iteration=inexact is not None)
            if part.per_rank:
                local |= entries
            else:
                shared |= entries
        first, *others = self._ranks.gather(local)
        return shared | first | {"other_ranks": others}

    def checkpoint(self, training: Entries) -> dict[str, Any] | None:
        """Return the policy together with `training`, or None if its weights are not finite."""
        weights = (weight for policy in self._policy.all_policies for weight in policy.parameters())
        if not all(weight.isfinite().all() for weight in weights):
            return None
        return policy_to_data(self._policy) | {"training": training}

    def restore(self, checkpoint: dict[str, Any], before: Config, config: Config) -> list[str]:
        """Restore everything, and return the reasons why the run will not go on exactly."""
        state, ranks = state_of_rank(checkpoint, self._ranks), self._ranks
        same_ranks = len(state["other_ranks"]) + 1 == ranks.size
        load_weights(self._policy, checkpoint)  # again, in case on_train_start has changed them
        resumption = Resumption(before, config, state["steps"], same_ranks)
        reasons = [reason for part in self._parts for reason in part.restore(state, resumption)]
        return list(dict.fromkeys(reason for sent in ranks.gather(reasons) for reason in sent))


def state_of_rank(checkpoint: dict[str, Any], ranks: Ranks) -> Entries:
    """Return a checkpoint's `training` as this rank saved it, or else as rank 0 did."""
    state: Entries = checkpoint["training"]
    if ranks.leads:
        return state
    if len(state["other_ranks"]) + 1 != ranks.size:
        return state | {"random": None}  # a new rank must not draw rank 0's numbers
    return {**state, **state["other_ranks"][ranks.rank - 1]}
