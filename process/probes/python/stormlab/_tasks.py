"""Tasks, their outcomes, and the loop that starts and cancels them."""

from __future__ import annotations

import asyncio
import contextvars
import dataclasses
import inspect
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, Literal, NoReturn

from ._connection import Connection, Message, current_task_id, format_text, send_report
from ._preemption import enable_preemption


@dataclasses.dataclass
class Outcome:
    """How a task ended.

    `missing` names the agents or tools whose work is missing. `effects` names the tools whose side effects may have
    happened.
    """

    status: Literal["complete", "partial", "failed", "cancelled"]
    text: str = ""
    missing: Sequence[str] | None = None
    effects: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.status not in ("complete", "partial", "failed", "cancelled"):
            raise ValueError(f"{self.status!r} is not one of complete, partial, failed and cancelled")


@dataclasses.dataclass
class Task:
    """One request to the application.

    `id` stays the same when the request is sent again, after a restart or as a duplicate. `plan` is the scenario's
    workflow plan (a tree of agents), if it has one.
    """

    input: str
    user: str
    thread: str
    plan: dict[str, Any] | None = None
    id: str = ""
    _cancel_callbacks: list[Callable[[], object]] = dataclasses.field(default_factory=list, init=False, repr=False)
    _loop: asyncio.AbstractEventLoop | None = dataclasses.field(default=None, init=False, repr=False)
    _is_cancelled: bool = dataclasses.field(default=False, init=False, repr=False)

    def on_cancel(self, function: Callable[[], object]) -> None:
        """Registers `function` to be called on cancellation, instead of cancelling the handler's asyncio task."""
        self._cancel_callbacks.append(function)
        self._loop = _find_running_loop()


class Dispatcher:
    """Starts and cancels tasks: on one event loop, or each on a thread of its own."""

    def __init__(self, handler: Callable[[Task], Any], after_task: Callable[[], None]) -> None:
        self.handler = handler
        self.after_task = after_task
        self.tasks: dict[int, Task] = {}
        self.futures: dict[int, asyncio.Future[Any]] = {}
        # An event loop holds only a weak reference to the task of an async `on_cancel` callback.
        self.cancellations: list[object] = []
        self.connection = Connection("ready", process=os.getpid())
        # Stormlab may suspend the process here and fork it for each run, before it has an event loop that its forks
        # would share.
        self.connection.wait_until_readable()

    def serve(self) -> NoReturn:
        def run_task(task: Task) -> None:
            self.report_outcome(task, lambda: resolve_result(self.handler(task)))

        # A lambda or a decorator can hide that the handler is async.
        def resolve_result(result: Any) -> Any:
            return asyncio.run(result) if inspect.iscoroutine(result) else result

        def start_task(_: int, task: Task) -> None:
            threading.Thread(target=contextvars.copy_context().run, args=(run_task, task)).start()

        while True:
            self.handle_command(self.connection.receive(), start_task)

    async def serve_async(self) -> NoReturn:
        async def run_task(task: Task) -> Any:
            return await self.handler(task)

        def start_task(task_id: int, task: Task) -> None:
            self.futures[task_id] = asyncio.ensure_future(run_task(task))
            self.futures[task_id].add_done_callback(lambda future: self.report_outcome(task, future.result))

        while True:
            self.handle_command(await self.connection.receive_async(), start_task)

    def handle_command(self, command: Message, start_task: Callable[[int, Task], None]) -> None:
        task_id = command["id"]
        current_task_id.set(task_id)
        if command["type"] == "start":
            if command.get("preempts"):
                enable_preemption()
            self.tasks[task_id] = Task(**command["task"], id=command.get("task_id", ""))
            return start_task(task_id, self.tasks[task_id])
        task = self.tasks[task_id]
        cancel_callbacks = task._cancel_callbacks or ([self.futures[task_id].cancel] if task_id in self.futures else [])
        task._is_cancelled = bool(cancel_callbacks)
        if not cancel_callbacks:
            self.connection.send("uncancellable", task=task_id)
        for cancel in cancel_callbacks:
            if not inspect.iscoroutine(coroutine := cancel()):
                continue
            if (loop := task._loop or _find_running_loop()) and not loop.is_closed():
                self.cancellations.append(asyncio.run_coroutine_threadsafe(coroutine, loop))
            else:
                threading.Thread(target=contextvars.copy_context().run, args=(asyncio.run, coroutine)).start()

    def report_outcome(self, task: Task, get_result: Callable[[], object]) -> None:
        try:
            answer = get_result()
        except BaseException as error:
            answer = Outcome("cancelled" if task._is_cancelled else "failed", _format_error(error))
        if not isinstance(answer, Outcome):
            answer = Outcome("complete", "" if answer is None else format_text(answer))
        self.after_task()
        name_lists = {name: getattr(answer, name) for name in ("missing", "effects")}
        optional_fields = {name: list(names) for name, names in name_lists.items() if names is not None}
        send_report("outcome", status=answer.status, text=format_text(answer.text), **optional_fields)


def _format_error(error: BaseException) -> str:
    nested_errors = "; ".join(map(_format_error, getattr(error, "exceptions", ())))
    return f"{type(error).__name__}: {nested_errors or format_text(error)}"


def _find_running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
