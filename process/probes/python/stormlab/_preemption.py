"""Yields the thread at each call and return in the application's own code, where the interpreter could preempt it."""

from __future__ import annotations

import collections
import functools
import os
import sysconfig
import threading
import time
from types import CodeType, FrameType

# A loop switches threads only in its first iterations.
_MAX_SWITCHES_PER_LOCATION = 3


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.switch_counts: collections.Counter[tuple[CodeType, int]] = collections.Counter()


_thread_state = _ThreadState()


def enable_preemption() -> None:
    """Applies to the threads that start from now on."""
    # The first call initialises `sysconfig`, which is not thread-safe.
    _is_application_file(__file__)
    threading.setprofile(_yield_thread)


@functools.cache
def _is_application_file(path: str) -> bool:
    library_prefixes = ("<", sysconfig.get_path("stdlib"), os.path.dirname(__file__))
    return not (path.startswith(library_prefixes) or "site-packages" in path or "dist-packages" in path)


def _yield_thread(frame: FrameType, event: str, _: object) -> None:
    # When a function is entered, the application's frame may be the caller's.
    location = frame.f_back if event == "call" else frame if event == "c_return" else None
    if location is None or not _is_application_file(location.f_code.co_filename):
        return
    key = (location.f_code, location.f_lasti)
    _thread_state.switch_counts[key] += 1
    if _thread_state.switch_counts[key] <= _MAX_SWITCHES_PER_LOCATION:
        # This releases the interpreter's lock, and Stormlab then selects the next thread.
        time.sleep(0)
