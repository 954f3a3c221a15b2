"""Treating a request to terminate like Ctrl-C, so that clean-up code still runs."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def interrupt_on_termination() -> Iterator[None]:
    """Make SIGTERM and SIGHUP raise `KeyboardInterrupt`. By default they skip every teardown.

    A signal that is already handled or ignored, as under nohup, is left as it is. Only the main
    thread can set handlers, so in any other thread this does nothing.
    """
    signals_to_handle = []
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:
                signals_to_handle.append(number)

    for number in signals_to_handle:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in signals_to_handle:
            signal.signal(number, signal.SIG_DFL)
