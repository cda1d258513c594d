"""The README.md of a shared policy, in the form that the Hugging Face Hub reads."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ppo import __version__
from ppo.config.agent_keys import RANDOM
from ppo.config.keys import Config
from ppo.config.reading.yaml_files import dump_yaml
from ppo.errors import printable
from ppo.evaluation.game_result import GameEvaluation
from ppo.evaluation.result import Evaluation
from ppo.records.checkpoints import SHARED_POLICY

VIDEO, CONFIG, RESULTS = "replay.gif", "config.yaml", "results.json"


@dataclass(frozen=True)
class Card:
    """What a model card says."""

    config: Config  # as it was scored, so `env` is the evaluation env
    result: Evaluation
    steps: int  # that the run has trained for
    checkpoint: str  # "last" or "best"
    export: str  # the exported file's name
    usage: list[str]  # lines on that file's inputs and outputs
    has_video: bool
    license: str | None


def card_text(card: Card) -> str:
    """Return the card as Markdown. The user's words stand only in code, where they stay text."""
    env, result = card.config.env, card.result
    files = {
        card.export: "The policy, from raw observations to actions. It runs without ppo",
        SHARED_POLICY: "The same for `ppo.load_policy`, `ppo evaluate` and `run.init_from`",
        CONFIG: "Every setting of the run",
        RESULTS: "The score, episode by episode",
    }
    settings = env.model_dump(include={"kwargs", "wrappers", "atari"}, exclude_defaults=True)
    paragraphs = [
        f"---\n{dump_yaml(_metadata(card))}---",
        f"# PPO on {_code(str(env.id))}",
        _history(card.config, card.steps),
        f"![An episode]({VIDEO})" if card.has_video else "",
        "## Score",
        f"**{result.return_text}**: the mean and standard deviation of the return "
        f"over {result.episodes:,} episodes, with the most likely actions "
        f"of the run's `{card.checkpoint}` policy, on seeds that neither trained nor chose it."
        f"{_remarks(result)}",
        f"The env had these settings:\n\n{_block(dump_yaml(settings))}" if settings else "",
        "## Files",
        _table(files),
        f"The inputs and outputs of `{card.export}`:",
        _block("\n".join(card.usage)),
        f"It was trained by the subclass {_code(card.config.agent)}." if card.config.agent else "",
        "To score it again, with ppo, the env and any network class of its own installed:",
        _block(f"python -m ppo.evaluate {SHARED_POLICY} --episodes {result.episodes}"),
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _metadata(card: Card) -> dict[str, object]:
    name = re.sub(r"[^\w./-]+", "-", str(card.config.env.id))
    entry = {
        "task": {"type": "reinforcement-learning", "name": "reinforcement-learning"},
        "dataset": {"type": name, "name": name},
        "metrics": [
            {"type": "mean_reward", "name": "mean_reward", "value": card.result.return_text}
        ],
    }
    return {
        "library_name": "ppo-trainer",
        "pipeline_tag": "reinforcement-learning",
        **({"license": card.license} if card.license else {}),
        "tags": [name, "reinforcement-learning", "deep-reinforcement-learning", "ppo"],
        "model-index": [{"name": "PPO", "results": [entry]}],
    }


def _history(config: Config, steps: int) -> str:
    start = ""
    if config.run.converted_from is not None:
        start = "converted from a Stable-Baselines3 model"
    elif config.pretrain.data is not None:
        start = "cloned from demonstrations"
    elif config.run.init_from is not None:
        start = "taken over from another run"
    stages = [start, f"trained for {steps:,} steps" if steps or not start else ""]
    return f"A policy that was {' and '.join(filter(None, stages))}, with ppo {__version__}."


def _remarks(result: Evaluation) -> str:
    remarks = ""
    if isinstance(result, GameEvaluation) and result.outcomes:
        opponent = "random moves" if result.opponent == RANDOM else "another run"
        remarks += (
            f" Against {opponent}, it won {result.win_rate:.0%} of them and lost "
            f"{result.loss_rate:.0%}."
        )
    if result.success_rate is not None:
        remarks += f" It succeeded in {result.success_rate:.0%} of them."
    if result.capped_episodes:
        remarks += f" {result.capped_episodes:,} were cut off before their end."
    if result.random_actions:
        remarks += f" {result.random_actions:,} actions were random, since the env was stuck."
    return remarks


def _table(files: Mapping[str, str]) -> str:
    rows = [f"| `{name}` | {content} |" for name, content in files.items()]
    return "\n".join(["| File | Holds |", "|---|---|", *rows])


def _fence(text: str, least: int) -> str:
    """Return more backticks than `text` has in a row, so that it cannot end them."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    text = printable(" ".join(text.split()))
    padding = " " if "`" in text else ""
    return f"{_fence(text, 1)}{padding}{text}{padding}{_fence(text, 1)}"


def _block(text: str) -> str:
    return f"{_fence(text, 3)}\n{printable(text.rstrip())}\n{_fence(text, 3)}"
