"""The wrapper that reports each call of a tool."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import inspect
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar, overload

from ._connection import SOCKET_PATH, Connection, Message, encode_arguments
from ._offloaded import track_offloaded_work
from ._values import encode_result, replace_result_values

_Function = TypeVar("_Function", bound=Callable[..., Any])

wrapped_tool_names: set[str] = set()
# For the id of each wrapper, that wrapper and its function.
_original_functions: dict[int, tuple[object, Callable[..., Any]]] = {}
_current_execution: contextvars.ContextVar[_ToolExecution | None] = contextvars.ContextVar(
    "stormlab_execution", default=None
)


class ToolError(Exception):
    """A tool failure that Stormlab injected."""


class _ToolExecution(Connection):
    """One call of a tool."""

    def __init__(self, name: str, function: Callable[..., Any], args: Sequence[object], kwargs: Message) -> None:
        arguments = encode_arguments(_bind_arguments(function, args, kwargs))
        super().__init__("tool", name=name, arguments=arguments, accepts_returns=True)
        self.name = name
        self.function = function
        self.is_running = False
        self.fixed_result: object = None
        self.directive: Message = {}
        self.offloaded_futures: Sequence[Future[Any]] = ()

    def __exit__(self, *exception_info: object) -> None:
        running_futures = [future for future in self.offloaded_futures if future.running()]
        if running_futures and isinstance(exception_info[1], asyncio.CancelledError):
            running_futures[-1].add_done_callback(self._finish_offloaded_call)
            return
        if self.directive and isinstance(exception_info[1], Exception):
            self.send("raised")
        super().__exit__()

    def _finish_offloaded_call(self, future: Future[Any]) -> None:
        """Reports a cancelled call when its thread pool `future` finishes, as its side effect may still happen."""
        self.offloaded_futures = ()
        if future.exception() is None and self.directive["error"] is None:
            self.report_result(future.result(), is_replaceable=False)
        self.__exit__(None, future.exception(), None)

    def apply_directive(self, directive: Message) -> bool:
        """Stores Stormlab's `directive`: whether to `run` the body, an `error` to raise, and any result in `returns`.

        Returns whether that result, `fixed_result`, replaces the tool's body.
        """
        self.directive = directive
        if not directive["run"]:
            raise ToolError(directive["error"])
        self.fixed_result = json.loads(directive.get("returns", "null"))
        return "returns" in directive

    @contextlib.contextmanager
    def enter_body(self) -> Iterator[None]:
        token, self.is_running = _current_execution.set(self), True
        try:
            yield
        finally:
            self.is_running = False
            # The garbage collector may close a coroutine in another context.
            with contextlib.suppress(ValueError):
                _current_execution.reset(token)

    @contextlib.contextmanager
    def collect_items(self) -> Iterator[list[object]]:
        """Reports the items of a generator as its result, also if its consumer stops early."""
        items: list[object] = []
        try:
            yield items
        except GeneratorExit:
            if self.directive["error"] is not None:
                return
        self.report_result(items, is_replaceable=False)

    def report_result(self, result: Any, *, is_replaceable: bool = True) -> Any:
        if self.directive["error"] is not None:
            raise ToolError(self.directive["error"])
        self.send("returned", text=encode_result(result), replaceable=is_replaceable)
        reply = self.receive()
        # Stormlab alters or erases a result when it repeats a run to trace data flow.
        if reply["type"] == "replace":
            return replace_result_values(result, reply["text"])
        return None if reply["type"] == "erase" else result


def _bind_arguments(function: Callable[..., Any], args: Sequence[object], kwargs: Message) -> Message:
    """Returns a call's arguments by name. Raises `TypeError` if the call itself would."""
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        # A decorator may take other arguments than the function that it wraps.
        bound = inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
    except ValueError:
        return kwargs  # `function` is a built-in with no signature.
    parameters = bound.signature.parameters.values()
    omitted_names = [
        "self",
        "cls",
        *(parameter.name for parameter in parameters if parameter.kind is parameter.VAR_KEYWORD),
    ]
    return {name: value for name, value in bound.arguments.items() if name not in omitted_names} | kwargs


def _get_name(function: Callable[..., Any]) -> str:
    if isinstance(function, functools.partial):
        return _get_name(function.func)
    return getattr(function, "__name__", type(function).__name__)


@overload
def tool(function: _Function, *, name: str | None = None) -> _Function: ...
@overload
def tool(*, name: str) -> Callable[[_Function], _Function]: ...
def tool(function: Callable[..., Any] | None = None, *, name: str | None = None) -> Callable[..., Any]:
    """Lets Stormlab observe, delay and fail each call of `function`. Apply it below the framework's decorator.

    `name` is the tool's name, if it is not that of the function.
    """
    if function is None:
        return functools.partial(tool, name=name)
    if SOCKET_PATH is None:
        return function
    # Automatic instrumentation (`target.instrument`) may have wrapped the function already.
    return _wrap_function(_original_functions.get(id(function), (None, function))[1], name or _get_name(function))


def _wrap_function(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    wrapped_tool_names.add(name)

    def is_inner_call() -> bool:
        """Returns whether another function of the same tool made this call, and has reported it already."""
        execution = _current_execution.get()
        return (
            execution is not None and execution.is_running and execution.name == name and execution.function != function
        )

    def call_sync(*args: object, **kwargs: object) -> object:
        if is_inner_call():
            return function(*args, **kwargs)
        with contextlib.ExitStack() as cleanup:
            execution = cleanup.enter_context(_ToolExecution(name, function, args, kwargs))
            if execution.apply_directive(execution.receive()):
                return execution.report_result(execution.fixed_result)
            with execution.enter_body():
                result = function(*args, **kwargs)
            # A synchronous decorator or a lambda may hide that the tool is async.
            if inspect.iscoroutine(result):
                return await_body(result, execution, cleanup.pop_all())
            return execution.report_result(result)

    async def await_body(body: Awaitable[object], execution: _ToolExecution, cleanup: contextlib.ExitStack) -> object:
        with cleanup, execution.enter_body():
            return execution.report_result(await body)

    async def call_async(*args: object, **kwargs: object) -> object:
        if is_inner_call():
            return await function(*args, **kwargs)
        with _ToolExecution(name, function, args, kwargs) as execution:
            if execution.apply_directive(await execution.receive_async()):
                return execution.report_result(execution.fixed_result)
            with execution.enter_body(), track_offloaded_work() as execution.offloaded_futures:
                return execution.report_result(await function(*args, **kwargs))

    def iterate_sync(*args: object, **kwargs: object) -> Iterator[object]:
        if is_inner_call():
            yield from function(*args, **kwargs)
            return
        with _ToolExecution(name, function, args, kwargs) as execution:
            has_fixed_result = execution.apply_directive(execution.receive())
            with execution.collect_items() as items:
                for item in [execution.fixed_result] if has_fixed_result else function(*args, **kwargs):
                    items.append(item)
                    yield item

    async def iterate_async(*args: object, **kwargs: object) -> AsyncIterator[object]:
        if is_inner_call():
            async for item in function(*args, **kwargs):
                yield item
            return
        with _ToolExecution(name, function, args, kwargs) as execution:
            has_fixed_result = execution.apply_directive(await execution.receive_async())
            with execution.collect_items() as items:
                if has_fixed_result:
                    items.append(execution.fixed_result)
                    yield execution.fixed_result
                else:
                    async for item in function(*args, **kwargs):
                        items.append(item)
                        yield item

    wrapper: Callable[..., Any] = call_sync
    if is_async(function):
        wrapper = call_async
    elif inspect.isasyncgenfunction(function):
        wrapper = iterate_async
    elif inspect.isgeneratorfunction(function):
        wrapper = iterate_sync
    _original_functions[id(wrapper)] = (wrapper, function)
    return functools.wraps(function)(wrapper)


def is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
