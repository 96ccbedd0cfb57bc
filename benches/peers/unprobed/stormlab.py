"""A stub of the probe (Stormlab's instrumentation library), so that an example runs one task without Stormlab."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import TypeVar

T = TypeVar("T")


class Task:
    input = "I was charged twice for order 1042"


def tool(function: T) -> T:
    return function


async def approve_async(_name: str, _arguments: object) -> bool:
    return True


def main(handler: Callable[[Task], Coroutine[None, None, str]]) -> None:
    print(asyncio.run(handler(Task())))
