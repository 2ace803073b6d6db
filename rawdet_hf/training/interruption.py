"""Ctrl-C and SIGTERM: the checkpoint is written at once, and all processes leave together after the step."""

import signal
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NoReturn, Self

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interruption(ExitStack):
    """Holds the signals back while its block runs. A second Ctrl-C passes.

    Launchers kill their processes a few seconds after the signal, and Python runs a handler only once the main thread
    is back from a backward pass or from waiting for the others. So a thread of its own calls `save`.
    """

    def __init__(self, save: Callable[[], None]) -> None:
        super().__init__()
        self.save = save
        self.signal = 0  # the first that came

    def __enter__(self) -> Self:
        if threading.current_thread() is not threading.main_thread():
            return self  # only that one may handle signals
        self.push(self._leave_if_asked)
        for number in SIGNALS:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self.callback(signal.signal, number, signal.signal(number, self._note))
        listener, bell = map(self.enter_context, socket.socketpair())
        bell.setblocking(False)
        watcher = threading.Thread(target=self._watch, args=(listener,))
        watcher.start()
        self.callback(watcher.join)
        self.callback(bell.close)
        self.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(bell.fileno()))
        return self

    def _watch(self, listener: socket.socket) -> None:
        while numbers := listener.recv(64):
            if any(number in SIGNALS for number in numbers):
                self.save()

    def _note(self, number: int, _: Any) -> None:
        if number == self.signal == signal.SIGINT:  # SIGTERM often comes twice, from Slurm and from the launcher
            leave(number)
        self.signal = self.signal or number

    def _leave_if_asked(self, failure: Any, *_: Any) -> None:
        if self.signal and not failure:
            leave(self.signal)


def leave(number: int) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
