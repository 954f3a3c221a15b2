"""Treating a request to terminate like Ctrl-C, and making both wait for what must be finished."""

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


@contextmanager
def interrupts_delayed() -> Iterator[None]:
    """Raise the `KeyboardInterrupt` of a signal only once the block is over."""
    received = []
    delayed = []
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is signal.default_int_handler:
                signal.signal(number, lambda number, frame: received.append(number))
                delayed.append(number)
    try:
        yield
    finally:
        for number in delayed:
            signal.signal(number, signal.default_int_handler)
    if received:
        raise KeyboardInterrupt
