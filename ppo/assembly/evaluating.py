"""Building the evaluator on the envs that `eval.source` asks for."""

from ppo.config.keys import Config
from ppo.envs.making.builder import EnvSource
from ppo.envs.simulators.table import is_whole_batch
from ppo.errors import ConfigError, warn
from ppo.evaluation.evaluator import Evaluator
from ppo.evaluation.games import evaluator_class
from ppo.rollout.base_collector import BaseCollector
from ppo.system.waiting import Waits


def check_eval_source(config: Config) -> None:
    """Refuse the settings that need evaluation envs, if `eval.source` rules those out."""
    source = config.eval.source
    if config.eval.target_return is not None and (source == "none" or not config.eval.every):
        cause = "eval.source is none" if source == "none" else "eval.every is 0"
        raise ConfigError(f"needs evaluations during training, but {cause}", "eval.target_return")
    if source == "own":
        return
    if config.eval.env.id is not None:
        raise ConfigError(
            f"is {source}, so the evaluation env {config.eval.env.id} would never be played. Set "
            "eval.source=own, or leave out eval.env.id and eval_env=",
            "eval.source",
        )
    if (key := config.eval.env.written_key) is not None:
        raise ConfigError(
            f"is {source}, so no env would be built with {key}. Set eval.source=own, or leave that "
            "out",
            "eval.source",
        )
    if source == "training" and config.env.tasks.held_out:
        raise ConfigError(
            "is training, but the training envs lack the rows of env.tasks.held_out. Set "
            "eval.source=own",
            "eval.source",
        )
    if source == "none" and config.eval.video:
        warn("eval.video has no effect: eval.source is none.")


def build_evaluator(
    collector: BaseCollector, env: EnvSource | None, eval_env: EnvSource | None, waits: Waits
) -> Evaluator:
    """Evaluate on `eval_env`, or else on `eval.env.id`, or else on the training env or its like."""
    policy, config = collector.policy, collector.config
    if config.eval.source != "own":  # with none, only a call of `evaluate` plays them
        return evaluator_class(policy)(
            policy, config, env, collector.interrupt, borrowed=collector.envs, waits=waits
        )
    if eval_env is None and config.eval.env.id is None:
        eval_env = env
    # A vector env cannot be cloned, so without another one the evaluations share it.
    is_shared = eval_env is env and is_whole_batch(env)
    before_use = collector.interrupt if is_shared else None
    return evaluator_class(policy)(policy, config, eval_env, before_use, waits=waits)
