"""One config trained on several seeds. Each is an ordinary run, in a folder named seed-N."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from ppo.command import run_command
from ppo.config.keys import Config
from ppo.config.loading import load_config, written_text
from ppo.errors import ConfigError, PPOError, printable
from ppo.experiments.groups import find_groups
from ppo.experiments.side_by_side import Processes, default_size
from ppo.experiments.tables import as_markdown
from ppo.records.atomic import write_atomically, writing
from ppo.records.run_folder import make_folder, read_facts
from ppo.system.shell import shell_word
from ppo.system.streams import say

_LOG = "train.log"
_SEPARATOR = "-" * 80  # begins each start's part of the log


def plan_seeds(config: Config, seeds: Sequence[int]) -> Path:
    """Make a folder that holds a config for each seed, which `train_seeds` resumes."""
    with config.origin.locating():
        folder = make_folder(config)
    for seed in seeds:
        with writing(run := folder / f"seed-{seed}"):
            run.mkdir()
        write_atomically(
            run / "config.yaml", written_text(config.replace("run", seed=seed)).encode()
        )
    return folder


def seed_runs(folder: Path) -> list[Path]:
    """List the runs in a folder of seeds, by seed. Any other folder has none."""
    if (folder / "config.yaml").exists():
        return []
    runs = [file.parent for file in folder.glob("seed-*/config.yaml")]
    return sorted(runs, key=lambda run: (len(run.name), run))


def train_seeds(folder: Path, overrides: Sequence[str], jobs: int | None) -> None:
    """Train the unfinished seeds, or with overrides all, `jobs` at a time; then print a table."""
    runs = seed_runs(folder)
    waiting = [run for run in runs if overrides or read_facts(run).get("status") != "finished"]
    jobs = jobs or default_size(load_config(runs[0] / "config.yaml", overrides))
    size = min(jobs, len(waiting))
    print(printable(f"Training {len(waiting)} seeds in {folder}, {size} at a time."), flush=True)
    failed = []
    try:
        with Processes(size) as processes:
            while waiting or processes.running:
                while waiting and len(processes.running) < size:
                    processes.start(waiting[0], _train_one, waiting.pop(0), overrides)
                run, process = processes.next_ended()
                if process.exitcode == 2:  # bad input, which the other seeds would meet too
                    raise ConfigError(_first_message(run, "error: ") or f"see {run / _LOG}")
                if process.exitcode:
                    failed.append(run.name)
                    outcome = f"failed, see {run / _LOG}"
                elif final := read_facts(run)["final"]:
                    outcome = f"return {final['mean_return']:.6g}"
                else:
                    outcome = "finished, without a test"
                print(printable(f"{run.name}: {outcome}"), flush=True)
                if warning := _first_message(run, "warning: "):
                    print(f"  warning: {warning}", file=sys.stderr)
        if len(failed) < len(runs):
            print(f"\n{as_markdown(find_groups([folder]))}", end="")
        if failed:
            raise PPOError(f"{len(failed)} of {len(runs)} seeds failed: {', '.join(failed)}.")
    except (KeyboardInterrupt, PPOError) as error:
        error.add_note(f"  resume with:  python -m ppo.train --resume {shell_word(folder)}")
        raise


def _train_one(run: Path, overrides: Sequence[str]) -> int:
    """Train one seed in this process, with all output sent to its log."""
    with open(run / _LOG, "ab") as log:
        for descriptor in 1, 2:
            os.dup2(log.fileno(), descriptor)
    say(_SEPARATOR)

    def train() -> None:
        from ppo.trainer import PPO

        PPO.resume(run, overrides).train()

    return run_command(train, prints_result=False)


def _first_message(run: Path, prefix: str) -> str | None:
    """Find the first line with `prefix` in the log of the run's latest start."""
    lines = (run / _LOG).read_text("utf-8", errors="replace").rpartition(_SEPARATOR)[2].splitlines()
    return next((line.removeprefix(prefix) for line in lines if line.startswith(prefix)), None)
