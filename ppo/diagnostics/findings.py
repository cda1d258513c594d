"""The rules that say why a run is not learning. Each returns its message, or None.

docs/diagnostics.md lists them. `python -m benchmarks.findings` measures how often they are right,
and should be run after a threshold is changed.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from ppo.config.keys import Config
from ppo.config.schedule_keys import ScheduleConfig
from ppo.diagnostics.history import BLOCK_STEPS, SCHEDULES, History

_PATIENCE = 20_000  # steps before it matters that something has never happened
_CLEAR = 4  # standard deviations of noise


@dataclass
class Evidence:
    """All that a rule may look at."""

    history: History
    config: Config
    is_over: bool = False  # whether the run has ended, so that no more evidence will come
    time_limit: int | None = None  # of the env's episodes
    features: dict[str, str] = field(default_factory=dict)  # the names behind a metric, by its tag

    @property
    def share_done(self) -> float:
        return self.history.step / max(self.config.ppo.total_steps, 1)

    @property
    def has_waited(self) -> bool:
        """Whether the run has gone on so long that what has not happened yet is worth a word."""
        if self.is_over:
            return self.history.steps_seen >= 2 * BLOCK_STEPS
        return self.history.steps_seen >= max(_PATIENCE, self.config.ppo.total_steps / 4)

    @property
    def is_stalled(self) -> bool:
        """Whether a policy that began untrained has never clearly done better than at first.

        A solved task also has a sure policy, a small KL and a bored critic, and is no fault.
        """
        if not self.history.from_scratch or self.config.is_contest:
            return False
        scores = self.history["train/return"], self.history["train/reward_per_step"]
        return not any(score.rise > _CLEAR * score.noise for score in scores)

    @property
    def is_interrupted(self) -> bool:
        """Whether evaluations have abandoned every training episode before it could end."""
        settings = self.config.eval
        borrows = settings.source == "training" and 0 < settings.every < self.history.steps_seen
        return borrows and not self.history["train/episodes"].ever_nonzero

    def feature(self, tag: str) -> str:
        return self.features.get(tag, "A feature of the observation")


def no_reward(seen: Evidence) -> str | None:
    history = seen.history
    rewards, returns = history["train/reward_per_step"], history["train/return"]
    if not (seen.has_waited and rewards.is_constant):
        return None
    if history["diagnostics/reward_spread"].ever_nonzero:  # a subclass adds rewards of its own
        return None
    if rewards.latest == 0:
        what = "No reward was seen"
    elif returns.is_constant and history.from_scratch:
        what = f"Every step paid {rewards.latest:g} and every episode scored the same"
    else:
        return None
    cure = (
        "Check the env's reward; if it is sparse, shape it, or raise ppo.entropy_coef and "
        "ppo.total_steps"
    )
    if seen.is_interrupted:
        cure = "If it is paid at an episode's end, raise eval.every; if not, check the env's reward"
    return f"{what} in {history.steps_seen:,} steps, so there is nothing to learn from. {cure}."


def no_episode_ends(seen: Evidence) -> str | None:
    history = seen.history
    steps_per_env = history.steps_seen // seen.config.env.num_envs
    if not seen.has_waited or history["train/episodes"].ever_nonzero:
        return None
    if seen.time_limit is not None and steps_per_env <= seen.time_limit:
        return None
    if seen.is_interrupted:
        return (
            f"No episode has ended in {steps_per_env:,} steps of each env, and each evaluation "
            "abandons those under way (eval.source=training). Raise eval.every, now "
            f"{seen.config.eval.every:,}, or set it to 0. If episodes have no end, watch "
            "train/reward_per_step."
        )
    return (
        f"No episode has ended in {steps_per_env:,} steps of each env, so there is no "
        "train/return. If that is meant, watch train/reward_per_step; if not, set a time limit "
        "with env.kwargs.max_episode_steps or the TimeLimit wrapper."
    )


def schedule_ran_out(seen: Evidence) -> str | None:
    if seen.history.step <= 2 * (seen.config.handover.critic_warmup or 0):
        return None  # the policy's rate is 0 on purpose
    for tag in SCHEDULES:
        name = tag.removeprefix("schedule/")
        schedule = getattr(seen.config.ppo, name)
        decays = isinstance(schedule, ScheduleConfig) and schedule.initial_value > 0
        if decays and schedule.points is not None:  # which may rest at 0, and rise again
            continue
        if decays and seen.history[tag].latest == 0:
            return (
                f"ppo.{name} has decayed to 0 after {min(seen.share_done, 1):.0%} of the run, so "
                f"learning has stopped. Raise or remove ppo.{name}.decay_steps, or set its "
                "min_value."
            )
    return None


def value_loss_dominates(seen: Evidence) -> str | None:
    loss, norm = seen.history["loss/value"], seen.history["update/gradient_norm"]
    if not (loss.stays_above(1e4, blocks=3) and norm.stays_above(1e3, blocks=3)):
        return None
    if seen.history.from_scratch and not seen.is_stalled:
        return None
    cure = "Lower ppo.value_coef"
    if not seen.config.ppo.normalize_rewards:
        cure = "Set ppo.normalize_rewards=true"
    return (
        f"The value loss is {loss.level:.2g} and the gradient's norm {norm.level:.2g}, which "
        f"swamps the policy's gradient (KL {seen.history['update/approx_kl'].level:.2g}). {cure}."
    )


def policy_moves_too_far(seen: Evidence) -> str | None:
    kl, clipped = seen.history["update/approx_kl"], seen.history["update/clip_fraction"]
    is_wild = kl.stays_above(1, blocks=2)
    is_hasty = kl.stays_above(0.1, blocks=4) and (seen.is_stalled or kl.stays_above(0.3, blocks=4))
    if not (is_wild or is_hasty):
        return None
    return (
        f"The policy moves too far: the KL of an update is {kl.level:.2g}, where 0.01 is usual, "
        f"and {clipped.level:.0%} of the samples are clipped. Lower ppo.learning_rate or "
        "ppo.epochs, or set ppo.target_kl=0.02."
    )


def policy_does_not_move(seen: Evidence) -> str | None:
    history, ppo = seen.history, seen.config.ppo
    if ppo.epochs == 1 and ppo.minibatch_size >= seen.config.rollout_size:
        return None  # the KL is measured before an update's only step, and so is always 0
    kl, rate = history["update/approx_kl"], history["schedule/learning_rate"]
    has_never_moved = kl.highest < 1e-5 and len(kl.recent) >= 4
    if not (has_never_moved and (seen.is_over or len(kl.recent) >= 10) and history.from_scratch):
        return None
    return (
        f"The policy hardly moves: the KL of an update is {kl.level:.2g}, where 0.01 is usual. "
        f"Raise ppo.learning_rate (now {rate.latest:.2g}), or check that a subclass's policy loss "
        "has a gradient."
    )


def entropy_collapsed(seen: Evidence) -> str | None:
    entropy = seen.history["policy/entropy_share"]
    if not (entropy.stays_below(0.05, blocks=3) and seen.share_done <= 0.75):
        return None
    at_once = seen.history.from_scratch and entropy.first is not None and entropy.first < 0.05
    if not (at_once or seen.is_stalled):
        return None
    return (
        f"The policy has stopped exploring: its entropy is {entropy.level:.1%} of a uniform "
        f"choice's after {seen.share_done:.0%} of the run. Raise ppo.entropy_coef, or lower "
        "ppo.learning_rate."
    )


def std_collapsed(seen: Evidence) -> str | None:
    std = seen.history["policy/std"]
    if not (std.stays_below(0.03, blocks=3) and seen.share_done <= 0.5 and seen.is_stalled):
        return None
    return (
        f"The policy has stopped exploring: its std is {std.level:.2g} after {seen.share_done:.0%} "
        "of the run, and the return has not risen. Raise ppo.std or its min_value, or "
        "ppo.entropy_coef."
    )


def actions_on_bounds(seen: Evidence) -> str | None:
    share, std = seen.history["policy/actions_on_bounds"], seen.history["policy/std"]
    if not (share.stays_above(0.75, blocks=4) and seen.is_stalled):
        return None
    cure = "Widen the action_space, or try ppo.distribution=squashed"
    if std.recent and std.level > 1:
        cure = f"Lower ppo.std, which is {std.level:.2g} in halves of the action range"
    return f"{share.level:.0%} of the actions sit on a bound, and the return has not risen. {cure}."


def critic_explains_nothing(seen: Evidence) -> str | None:
    explained = seen.history["update/explained_variance"]
    is_blind = explained.stays_below(0.05, blocks=10)
    if not (is_blind and seen.has_waited and seen.is_stalled):
        return None
    return (
        f"The critic explains nothing (explained variance {explained.level:.2g}), and the return "
        "has not risen. If the observation lacks what decides the reward, add it, or set "
        "env.markov_length or network.memory; otherwise raise ppo.value_learning_rate."
    )


def constant_observation(seen: Evidence) -> str | None:
    tag = "diagnostics/constant_features"
    if not (seen.history[tag].latest and seen.has_waited):
        return None
    return (
        f"{seen.feature(tag)} never changed in {seen.history.steps_seen:,} steps. If that is not "
        "meant, the env does not fill it in; if it is, drop it with a wrapper in env.wrappers."
    )


def clipped_observation(seen: Evidence) -> str | None:
    clipped, saturated = "diagnostics/clipped_share", "diagnostics/saturated_share"
    if (share := seen.history[clipped]).stays_above(0.5, blocks=3):
        return (
            f"The normaliser clips {seen.feature(clipped)} in {share.level:.0%} of the steps, "
            "since it is far from the values seen before. Rescale it in the env, set "
            "handover.freeze_normalizer=false, train without run.init_from, or set "
            "ppo.normalize_observations=false."
        )
    if (share := seen.history[saturated]).lowest > 0.9 and len(share.recent) >= 4:
        return (
            f"{seen.feature(saturated)} sits on a bound of the observation_space in "
            f"{share.level:.0%} of the steps. If the env or one of env.wrappers clips it, widen "
            "the bounds."
        )
    return None


def return_collapsed(seen: Evidence) -> str | None:
    returns = seen.history["train/return"]
    if seen.config.is_contest:
        return None
    if returns.best is None or returns.first is None or not (recent := returns.last(5)):
        return None
    gain, fall = returns.best - returns.first, returns.best - max(recent)
    if not seen.history.from_scratch:  # the first return is no measure of an untrained policy
        gain = max(gain, abs(returns.best))
    if not (gain > _CLEAR * returns.noise and fall > 0.75 * gain):
        return None
    message = (
        f"The training return has collapsed, from {returns.best:.4g} to {returns.level:.4g}. Lower "
        "ppo.learning_rate or set ppo.target_kl=0.02."
    )
    if seen.config.eval.source == "none" or not seen.config.eval.every:
        return message
    return f"{message} checkpoints/best.pt has the policy that evaluated best."


Rule = Callable[[Evidence], str | None]

# Causes come before their symptoms.
RULES: list[Rule] = [
    no_reward,
    no_episode_ends,
    schedule_ran_out,
    value_loss_dominates,
    policy_moves_too_far,
    policy_does_not_move,
    entropy_collapsed,
    std_collapsed,
    actions_on_bounds,
    critic_explains_nothing,
    constant_observation,
    clipped_observation,
    return_collapsed,
]
# Findings that would only repeat an earlier one, with the wrong cure.
_EXPLAINED_BY: dict[Rule, list[Rule]] = {
    policy_does_not_move: [no_reward, schedule_ran_out, value_loss_dominates],
    critic_explains_nothing: [no_reward, value_loss_dominates, policy_does_not_move],
}


def new_findings(seen: Evidence, known: list[str]) -> dict[str, str]:
    """Return the message of each rule that holds and is not `known` yet, by the rule's name."""
    found: dict[str, str] = {}
    for rule in RULES:
        names = [rule.__name__, *(cause.__name__ for cause in _EXPLAINED_BY.get(rule, []))]
        if not any(name in known or name in found for name in names) and (message := rule(seen)):
            found[rule.__name__] = message
    return found
