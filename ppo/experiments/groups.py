"""Finding runs, and grouping those that differ only in their seed."""

import csv
import io
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ppo.config.keys import Config
from ppo.config.loading import load_config
from ppo.config.section import dotted_items
from ppo.errors import ConfigError, warn

# Keys that say where and how fast a run went, or that are found anew for each seed.
_INCIDENTAL = (
    *("python_path", "env.workers", "env.quiet", "env.step_timeout", "env.info_keys"),
    *("network.vocabulary", "network.max_tokens", "eval.video", "eval.video_steps"),
    *("run.seed", "run.dir", "run.device", "run.engine", "run.threads", "run.verbose"),
    "run.checkpoint_every",
)


@dataclass
class Run:
    path: Path
    config: Config
    score: float | None  # of the final test, if it got there

    def curve(self, x: str, y: str) -> list[tuple[float, float]]:
        """The points in two columns of results.csv, which may be in the middle of a write."""
        try:
            text = (self.path / "results.csv").read_text("utf-8-sig", errors="replace")
        except OSError:
            return []
        points = []
        for row in csv.DictReader(io.StringIO(text[: text.rfind("\n") + 1])):
            with suppress(KeyError, TypeError, ValueError):  # nothing was measured there
                points.append((float(row[x]), float(row[y])))
        return points


@dataclass
class Group:
    env: str
    label: str  # what sets it apart from the other groups of its env
    runs: list[Run]

    @property
    def scores(self) -> list[float]:
        return [run.score for run in self.runs if run.score is not None]


def find_groups(folders: Sequence[str | Path]) -> list[Group]:
    by_settings: dict[str, list[Run]] = {}
    for run in _read_runs(folders):
        by_settings.setdefault(json.dumps(_settings(run.config), sort_keys=True), []).append(run)
    every = [json.loads(key) for key in by_settings]
    groups = []
    for settings, runs in zip(every, by_settings.values(), strict=True):
        rivals = [other for other in every if other.get("env.id") == settings.get("env.id")]
        differing = [k for k, v in settings.items() if any(other.get(k) != v for other in rivals)]
        label = " ".join(f"{key}={_short(settings[key])}" for key in differing)
        groups.append(Group(str(settings.get("env.id")), label, runs))
        if len({run.config.run.seed for run in runs}) < len(runs):
            warn(f"Runs of {groups[-1].env} {label} share a seed, so their interval is too narrow.")
    return sorted(groups, key=lambda group: (group.env, group.label))


def _read_runs(folders: Sequence[str | Path]) -> list[Run]:
    found: dict[Path, Path] = {}
    for folder in (Path(each).expanduser() for each in folders):
        if not folder.is_dir():
            raise ConfigError(f"there is no run folder {folder}")
        found |= {path.parent.resolve(): path.parent for path in sorted(folder.rglob("run.json"))}
    runs = []
    for path in found.values():
        try:
            facts = json.loads((path / "run.json").read_bytes())
            score = float(facts["final"]["mean_return"]) if facts["status"] == "finished" else None
            runs.append(Run(path, load_config(path / "config.yaml"), score))
        except (OSError, ValueError, LookupError, TypeError) as error:
            warn(f"{path} is left out, since it cannot be read: {error}")
    if not runs:
        raise ConfigError(f"there is no run in {', '.join(map(str, folders))}")
    return runs


def _settings(config: Config) -> dict[str, Any]:
    return {k: v for k, v in dotted_items(config.model_dump(mode="json")) if k not in _INCIDENTAL}


def _short(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
