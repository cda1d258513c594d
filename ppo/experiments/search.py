"""Running a sweep on this machine, from its first trial or from where it was stopped."""

import socket
from collections import Counter

import optuna
from filelock import FileLock, Timeout
from optuna.trial import FrozenTrial, TrialState

from ppo.config.loading import written_text
from ppo.errors import ConfigError, PPOError, printable
from ppo.experiments.same_sweep import keep_defaults, require_same_sweep
from ppo.experiments.side_by_side import Processes, default_size
from ppo.experiments.sweep_file import Sweep
from ppo.experiments.trials import counted_trials, open_study, owner, run_worker, values_of
from ppo.records.atomic import write_atomically, writing


def search(sweep: Sweep) -> None:
    """Train the trials that the sweep has left, and write its best config."""
    with writing(sweep.folder):
        sweep.folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(sweep.folder / f".lock-{socket.gethostname()}", blocking=False):
            study = open_study(sweep)
            require_same_sweep(study, sweep)
            keep_defaults(study, sweep)
            _repeat_cut_off_trials(study, sweep)
            _run_workers(study, sweep)
    except Timeout:
        message = f"{sweep.folder} is in use by a sweep on this machine. Raise its workers instead"
        raise ConfigError(message) from None
    except KeyboardInterrupt as interrupt:
        interrupt.add_note("  The same command goes on with the sweep.")
        raise
    _write_best(study, sweep)


def _repeat_cut_off_trials(study: optuna.Study, sweep: Sweep) -> None:
    """Queue again the trials that a kill has cut off.

    The caller holds the lock, so a trial that still seems to run on this machine is dead.
    """
    for trial in study.get_trials(states=[TrialState.RUNNING]):
        if sweep.settings.storage is None or trial.user_attrs.get("worker", [0])[0] == owner(sweep):
            study.tell(trial.number, state=TrialState.FAIL)
    trials = study.get_trials()
    repeated = {trial.user_attrs.get("repeats") for trial in trials}
    for trial in trials:
        cut_off = trial.state is TrialState.FAIL and "error" not in trial.user_attrs
        if cut_off and trial.number not in repeated and len(trial.params) == len(sweep.space):
            study.enqueue_trial(trial.params, {"repeats": trial.number})


def _run_workers(study: optuna.Study, sweep: Sweep) -> None:
    """Run workers until the budget is spent. One that dies fails its trial and is replaced."""
    left = max(sweep.settings.trials - len(counted_trials(study)), 0)
    size = min(sweep.settings.workers or default_size(sweep.base), left)
    print(printable(f"{left} trials to go in {sweep.folder}, {size} at a time."), flush=True)
    with Processes(size) as processes:
        for _ in range(size):
            processes.start(None, run_worker, sweep)
        while processes.running:
            _, process = processes.next_ended()
            if process.exitcode:
                running = study.get_trials(states=[TrialState.RUNNING])
                worker = [owner(sweep), process.pid]
                lost = [trial for trial in running if trial.user_attrs.get("worker") == worker]
                if not lost:
                    raise PPOError(
                        f"A worker of the sweep ended with exit code {process.exitcode}."
                    )
                _fail(study, lost[0], f"its process ended with exit code {process.exitcode}")
                processes.start(None, run_worker, sweep)


def _fail(study: optuna.Study, trial: FrozenTrial, cause: str) -> None:
    optuna.Trial(study, trial._trial_id).set_user_attr("error", cause)
    study.tell(trial.number, state=TrialState.FAIL)
    print(f"trial {trial.number}: failed: {cause}", flush=True)


def _write_best(study: optuna.Study, sweep: Sweep) -> None:
    trials = counted_trials(study)
    states = Counter(trial.state for trial in trials)
    if not states[TrialState.COMPLETE]:
        errors = [trial.user_attrs["error"] for trial in trials if "error" in trial.user_attrs]
        cause = f"The first failed with {errors[0]}" if errors else ""
        raise PPOError(f"No trial has finished. {cause}")
    best, path = study.best_trial, sweep.folder / "best.yaml"
    note = (
        f"# Trial {best.number} of a sweep. Its score, {best.value:.6g}, is the luckiest of many.\n"
    )
    write_atomically(
        path, (note + written_text(sweep.config_with(values_of(sweep, best)))).encode()
    )
    names = {
        "finished": TrialState.COMPLETE,
        "pruned": TrialState.PRUNED,
        "failed": TrialState.FAIL,
        "running elsewhere": TrialState.RUNNING,
    }
    tally = ", ".join(f"{states[state]} {name}" for name, state in names.items() if states[state])
    lines = [f"\nTrials: {tally}. The best is trial {best.number}, with return {best.value:.6g}."]
    lines.append(f"Test it on fresh seeds: python -m ppo.train {path} --seeds 0-4")
    print(printable("\n".join(lines)))
