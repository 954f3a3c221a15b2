"""Treating a request to terminate like Ctrl-C, and making both wait for what must be finished."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_Handler = Callable[..., object] | signal.Handlers


@contextmanager
def interrupt_on_termination() -> Iterator[None]:
    """Make SIGTERM and SIGHUP raise `KeyboardInterrupt`. By default they skip every teardown.

    A signal that is already handled or ignored, as under nohup, is left as it is.
    """
    numbers = [signal.SIGTERM, signal.SIGHUP]
    with _handlers_replaced(numbers, signal.SIG_DFL, signal.default_int_handler):
        yield


@contextmanager
def interrupts_delayed() -> Iterator[None]:
    """Raise the `KeyboardInterrupt` of a signal only once the block is over."""
    received = []
    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
    with _handlers_replaced(numbers, signal.default_int_handler, lambda *_: received.append(True)):
        yield
    if received:
        raise KeyboardInterrupt


@contextmanager
def _handlers_replaced(
    numbers: list[signal.Signals], old: _Handler, new: _Handler
) -> Iterator[None]:
    """Only the main thread can set handlers, so in any other thread this does nothing."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    replaced = [number for number in numbers if is_main_thread and signal.getsignal(number) == old]
    for number in replaced:
        signal.signal(number, new)
    try:
        yield
    finally:
        for number in replaced:
            signal.signal(number, old)
