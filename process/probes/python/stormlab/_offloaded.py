"""Tracks the work that an async tool gives to a thread pool, which a cancellation of the tool does not stop."""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

_tracked_futures: contextvars.ContextVar[list[Future[Any]] | None] = contextvars.ContextVar(
    "stormlab_offloaded", default=None
)


@functools.cache
def _instrument_thread_pools() -> None:
    original_submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    @functools.wraps(original_submit)
    def submit(*args: Any, **kwargs: Any) -> Future[Any]:
        future = original_submit(*args, **kwargs)
        if (futures := _tracked_futures.get()) is not None:
            futures.append(future)
        return future

    ThreadPoolExecutor.submit = submit  # type: ignore[method-assign]


@contextlib.contextmanager
def track_offloaded_work() -> Iterator[list[Future[Any]]]:
    """Yields a list that receives each future that the current context submits to a thread pool."""
    _instrument_thread_pools()
    futures: list[Future[Any]] = []
    token = _tracked_futures.set(futures)
    try:
        yield futures
    finally:
        # The garbage collector may close a coroutine in another context.
        with contextlib.suppress(ValueError):
            _tracked_futures.reset(token)
