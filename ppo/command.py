"""What all commands share: parsing arguments, printing errors and warnings, the exit status."""

import argparse
import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ppo.config.keys import Config
from ppo.config.loading import load_config
from ppo.config.scalars import parse_number
from ppo.errors import ConfigError, PPOError, PPOWarning, printable
from ppo.system.signals import Interrupted, interrupt
from ppo.system.streams import tolerant_output


def make_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    """Make the parser of `ppo NAME`, whose help keeps the layout of `description`."""
    return argparse.ArgumentParser(
        prog=f"ppo {name}".strip(),
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )


def at_least(lowest: int) -> Callable[[str], int]:
    """Make an argparse type for whole numbers, written as in a config."""

    def parse(text: str) -> int:
        number = parse_number(text)
        if not isinstance(number, int) or number < lowest:
            raise argparse.ArgumentTypeError(f"expected a whole number from {lowest}, got {text!r}")
        return number

    return parse


def load_arguments(first: str, overrides: Sequence[str]) -> Config:
    """Load the config of `[CONFIG] key=value ...`, and check what needs no torch."""
    has_file = "=" not in first or os.path.exists(first)
    config = load_config(first, overrides) if has_file else load_config(None, [first, *overrides])
    check_env(config)
    return config


@contextmanager
def importing_quickly() -> Iterator[None]:
    """Import torch without the garbage collector, which would go over its objects many times.

    They live as long as the process, so they are also exempt from later collections.
    """
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def check_env(config: Config) -> None:
    """Raise a ConfigError if the config's env or one of its wrappers cannot be found."""
    from ppo.envs.making.registry import find_env, find_wrappers

    if config.agent is None:  # an agent's module may register the env, or bring its own
        with config.origin.locating():
            find_env(config)
            find_wrappers(config)


def run_command(
    action: Callable[[], None], quiet_interrupt: bool = False, prints_result: bool = True
) -> int:
    """Call `action`, print its errors and warnings briefly, and return the exit status.

    That is 0 when done, 1 if the run failed, 2 for bad input, and 128+N after signal N.
    An exception that is not ours, such as one from the user's env, keeps its traceback.
    Output that cannot be written is a failure only for a command that `prints_result`.
    """
    with tolerant_output() as output:
        status = _status_of(action, quiet_interrupt)
        output.flush()
        error = output.error
        if status == 0 and prints_result and error and not isinstance(error, BrokenPipeError):
            print(f"error: Could not write standard output: {error.strerror}.", file=sys.stderr)
            return 1
    return status


def _status_of(action: Callable[[], None], quiet_interrupt: bool) -> int:
    previous_handler = signal.signal(signal.SIGTERM, interrupt)
    try:
        with warnings.catch_warnings():
            _shorten_our_warnings()
            action()
    except PPOError as error:
        _print_with_notes(f"error: {error}", error)
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt as stop:
        if not quiet_interrupt:
            _print_with_notes("Interrupted.", stop)
        return 128 + (stop.number if isinstance(stop, Interrupted) else signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    return 0


def _print_with_notes(message: str, error: BaseException) -> None:
    print(printable("\n".join([message, *getattr(error, "__notes__", [])])), file=sys.stderr)


def _shorten_our_warnings() -> None:
    show_in_full = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any) -> None:
        if issubclass(category, PPOWarning):
            print(f"warning: {message}", file=sys.stderr)
        else:
            show_in_full(message, category, *args, **kwargs)

    warnings.showwarning = show
