"""Reports an application's tools, approvals and outcomes to Stormlab.

Outside Stormlab, `tool`, `audit`, `remember` and `assert_always` do nothing, and `approve` and `main` raise.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from ._connection import Connection, encode_arguments, format_text, send_report
from ._fork import fork_for_each_run
from ._tasks import Dispatcher, Outcome, Task
from ._tool import ToolError, is_async, tool, wrapped_tool_names
from ._warmup import WarmupCache

__all__ = [
    "Outcome",
    "Task",
    "ToolError",
    "approve",
    "approve_async",
    "assert_always",
    "audit",
    "main",
    "remember",
    "tool",
]


def _request_approval(name: str, arguments: Mapping[str, object] | None) -> Connection:
    return Connection("approve", name=name, arguments=encode_arguments(arguments), wrapped=name in wrapped_tool_names)


def approve(name: str, arguments: Mapping[str, object] | None = None) -> bool:
    """Requests approval for one call of the tool `name`, and returns whether it was granted."""
    with _request_approval(name, arguments) as connection:
        return bool(connection.receive()["yes"])


async def approve_async(name: str, arguments: Mapping[str, object] | None = None) -> bool:
    """Like `approve`, without blocking the event loop."""
    with _request_approval(name, arguments) as connection:
        return bool((await connection.receive_async())["yes"])


def audit(name: str, arguments: Mapping[str, object] | None = None) -> None:
    """Reports that the application wrote an audit record of one call of a tool."""
    send_report("audit", name=name, arguments=encode_arguments(arguments))


def assert_always(condition: object, name: str) -> None:
    """Reports a violation of the invariant `name` if `condition` is false. It never raises."""
    if not condition:
        send_report("assert", name=format_text(name))


def remember(text: str, status: str | None = None) -> None:
    """Reports a write to memory. With no `status` it is a true statement; `failed` marks a failed attempt."""
    send_report("remember", text=format_text(text), status=status)


def main(handler: Callable[[Task], Any]) -> NoReturn:
    """Calls `handler`, which may be sync or async, with each task that Stormlab starts."""
    warmup_cache = WarmupCache()
    warmup_cache.warm_up()
    fork_for_each_run()
    dispatcher = Dispatcher(handler, warmup_cache.record)
    if is_async(handler):
        asyncio.run(dispatcher.serve_async())
    dispatcher.serve()
