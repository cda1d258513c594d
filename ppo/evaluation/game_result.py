"""The result of an evaluation with several agents."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from ppo.evaluation.result import Evaluation
from ppo.seats.scores import DRAW, LOSS, WIN


@dataclass
class GameEvaluation(Evaluation):
    """The result of some games. A game's return is the mean over the scored policy's agents."""

    # The mean return of each policy's agents, over the games in which they were scored.
    group_returns: dict[str, float] = field(default_factory=dict)
    opponent: str | None = None  # as in `eval.opponent`; None if the policy played all agents
    # For each game against the opponent: 1, 0 or -1 for a win, a draw or a loss, and the team that
    # the policy played.
    outcomes: list[int] = field(default_factory=list)
    teams: list[str] = field(default_factory=list)

    @property
    def win_rate(self) -> float | None:
        return self._rate_of(WIN)

    @property
    def draw_rate(self) -> float | None:
        return self._rate_of(DRAW)

    @property
    def loss_rate(self) -> float | None:
        return self._rate_of(LOSS)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | self._rates()

    def metrics(self, prefix: str, score_range: Sequence[float] | None) -> dict[str, float]:
        metrics = super().metrics(prefix, score_range)
        metrics |= {f"{prefix}/{name}": rate for name, rate in self._rates().items()}
        if len(self.group_returns) > 1:
            for name, mean in self.group_returns.items():
                metrics[f"players/{name}/{prefix}/return"] = mean
        return metrics

    def __str__(self) -> str:
        text = super().__str__()
        if len(self.group_returns) > 1:
            groups = (f"{name} {mean:.6g}" for name, mean in self.group_returns.items())
            text += f"; by policy: {', '.join(groups)}"
        if self.outcomes:
            wins, draws, losses = map(self.outcomes.count, (WIN, DRAW, LOSS))
            text += (
                f"; against {self.opponent}: {wins:,} wins ({self.win_rate:.1%}), {draws:,} draws "
                f"({self.draw_rate:.1%}), {losses:,} losses ({self.loss_rate:.1%})"
            )
        return text

    def _rate_of(self, kind: int) -> float | None:
        return fmean(outcome == kind for outcome in self.outcomes) if self.outcomes else None

    def _rates(self) -> dict[str, float]:
        rates = {
            "win_rate": self.win_rate,
            "draw_rate": self.draw_rate,
            "loss_rate": self.loss_rate,
        }
        return {name: rate for name, rate in rates.items() if rate is not None}
