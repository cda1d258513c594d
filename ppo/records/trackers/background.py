"""Running a tracker in a thread of its own, so that it can neither stop nor stall the training."""

import copy
import dataclasses
import json
import queue
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppo.config.value_types import URL_PASSWORD
from ppo.errors import warn
from ppo.records.sinks.sink import LogStart, Moment, Picture, Sink

_MOST_WAITING = 100_000  # calls; later ones are dropped
_MOST_WAITING_PICTURES = 32
_SYNC_PATIENCE = 0.2  # seconds for which a checkpoint waits for what a tracker wants saved
_LAST_CALLS = ("result", "close")  # which are never dropped


class _Call(NamedTuple):
    method: str
    arguments: tuple[Any, ...]
    made_at: float


class BackgroundSink(Sink):
    """Passes each call on to a sink that lives in another thread, and returns at once.

    The first failure or long delay gives a warning. A failed call is lost, and later ones are still
    tried. `key` names the entry of a checkpoint that holds what the sink's `sync` has returned.
    """

    def __init__(
        self, name: str, open_sink: Callable[[LogStart], Sink], start: LogStart, key: str
    ) -> None:
        self._name, self._key, self._timeout = name, key, start.config.run.logger_timeout
        self._saved: dict[str, Any] = dict(start.saved.get(key, {}))
        self._calls: queue.SimpleQueue[_Call] = queue.SimpleQueue()
        self._picture_slots = threading.Semaphore(_MOST_WAITING_PICTURES)
        self._synced = threading.Event()
        self._synced.set()
        self._warned = self._is_abandoned = False
        # The thread writes these, and the trainer reads them.
        self._failure: str | None = None
        self._call: _Call | None = _Call("open", (), time.monotonic())  # the one under way
        self._call_began = time.monotonic()
        self._has_sync = True  # until the sink exists, and shows that it has none
        own_start = dataclasses.replace(start, saved=copy.deepcopy(self._saved))
        self._thread = threading.Thread(
            target=self._serve, args=(open_sink, own_start), name=f"ppo {name}", daemon=True
        )
        self._thread.start()

    def scalars(self, metrics: Mapping[str, float], moment: Moment) -> None:
        self._send("scalars", dict(metrics), moment)

    def picture(self, tag: str, picture: Picture, step: int) -> None:
        if self._picture_slots.acquire(blocking=False):
            self._send("picture", tag, copy.deepcopy(picture), step)
        else:
            self._warn("is slow, so some pictures are left out")

    def text(self, tag: str, text: str, step: int) -> None:
        self._send("text", tag, text, step)

    def histogram(self, tag: str, values: NDArray[np.float64], step: int) -> None:
        self._send("histogram", tag, values, step)

    def result(self, facts: Mapping[str, Any]) -> None:
        self._send("result", copy.deepcopy(facts))

    def sync(self) -> dict[str, Any]:
        """Return the latest entries that the sink has given. One that lags gives older ones."""
        if self._has_sync and self._synced.is_set():
            self._synced.clear()
            self._send("sync")
            self._synced.wait(_SYNC_PATIENCE)
        return {self._key: self._saved}

    def close(self) -> None:
        """Wait for the sink to catch up, for `run.logger_timeout` at most."""
        self._calls.put(_Call("close", (), time.monotonic()))
        stuck_for = 0.0 if self._call is None else time.monotonic() - self._call_began
        self._thread.join(min(max(self._timeout - stuck_for, 0), threading.TIMEOUT_MAX))
        self._is_abandoned = self._thread.is_alive()
        if self._failure is not None:
            self._warn(self._failure)
        elif self._is_abandoned:
            self._warn(f"has not caught up in {self._timeout:g} s (run.logger_timeout)")

    def _send(self, method: str, *arguments: Any) -> None:
        now, call = time.monotonic(), self._call
        if self._calls.qsize() < _MOST_WAITING or method in _LAST_CALLS:
            self._calls.put(_Call(method, arguments, now))
        if self._failure is not None:
            self._warn(self._failure)
        elif call is not None and now - call.made_at > self._timeout:
            self._warn(f"is more than {self._timeout:g} s behind (run.logger_timeout)")

    def _warn(self, problem: str) -> None:
        if not self._warned:
            self._warned = True
            warn(
                f"The logger {self._name} {problem}. It may lack some of this run, but training "
                "goes on, and the run's folder has everything."
            )

    # The rest runs in the thread.

    def _serve(self, open_sink: Callable[[LogStart], Sink], start: LogStart) -> None:
        sink = self._attempt("could not start", lambda: open_sink(start))
        self._has_sync = getattr(type(sink), "sync", Sink.sync) is not Sink.sync
        while True:
            self._call = None
            call = self._calls.get()
            self._call_began, self._call = time.monotonic(), call
            if not self._is_abandoned or call.method in _LAST_CALLS:
                self._deliver(sink, call)
            if call.method == "picture":
                self._picture_slots.release()
            elif call.method == "sync":
                self._synced.set()
            elif call.method == "close":
                return

    def _deliver(self, sink: Sink | None, call: _Call) -> None:
        if (method := getattr(sink, call.method, None)) is None:
            return

        def deliver() -> None:
            answer = method(*call.arguments)
            if call.method == "sync":  # a checkpoint holds only plain data
                self._saved = json.loads(json.dumps(dict(answer or {})))

        self._attempt(f"failed in {call.method}", deliver)

    def _attempt(self, failure: str, action: Callable[[], Any]) -> Any:
        try:
            return action()
        except BaseException as error:  # a library may even call sys.exit
            cause = URL_PASSWORD.sub("", f"{type(error).__name__}: {error}")
            self._failure = self._failure or f"{failure}: {cause:.300}".rstrip(". \n")
            return None
