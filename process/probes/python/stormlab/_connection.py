"""The connection to Stormlab, and the encoding of the values that are sent over it."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import dataclasses
import datetime
import decimal
import enum
import json
import os
import pathlib
import re
import select
import socket
import uuid
from collections.abc import Mapping
from typing import Any, TypeVar, cast

Message = dict[str, Any]
_Self = TypeVar("_Self", bound="Connection")

SOCKET_PATH = os.environ.get("STORMLAB_PROBE")
current_task_id: contextvars.ContextVar[int | None] = contextvars.ContextVar("stormlab_task", default=None)


class Connection:
    """One connection to Stormlab, opened with a message. Closing it abandons the pending operation."""

    def __init__(self, message_type: str, **fields: object) -> None:
        if SOCKET_PATH is None:
            raise RuntimeError("this needs Stormlab: start the application with `stormlab test`")
        self.read_buffer = b""
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.setblocking(True)
        self.socket.connect(SOCKET_PATH)
        self.send(message_type, task=current_task_id.get(), **fields)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        # A forked worker may hold a copy of the socket, which would hide a plain close.
        with self.socket, contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def send(self, message_type: str, **fields: object) -> None:
        text = json.dumps({"type": message_type, **fields}, ensure_ascii=False)
        self.socket.sendall(text.encode(errors="replace") + b"\n")

    def wait_until_readable(self) -> None:
        """Blocks in `poll`, because virtual time intercepts `poll` but not a blocking read."""
        poll = select.poll()
        poll.register(self.socket, select.POLLIN)
        poll.poll()

    def receive(self) -> Message:
        while b"\n" not in self.read_buffer:
            self.wait_until_readable()
            self._append_data(self.socket.recv(1 << 16))
        return self._pop_message()

    async def receive_async(self) -> Message:
        self.socket.setblocking(False)
        while b"\n" not in self.read_buffer:
            self._append_data(await asyncio.get_running_loop().sock_recv(self.socket, 1 << 16))
        self.socket.setblocking(True)
        return self._pop_message()

    def _append_data(self, data: bytes) -> None:
        if not data:
            raise ConnectionError("Stormlab closed the probe connection")
        self.read_buffer += data

    def _pop_message(self) -> Message:
        line, _, self.read_buffer = self.read_buffer.partition(b"\n")
        return cast(Message, json.loads(line))


def send_report(message_type: str, **fields: object) -> None:
    """Sends a message and waits for the acknowledgement, so that later events cannot be observed before it."""
    if SOCKET_PATH is not None:
        with Connection(message_type, **fields) as connection:
            connection.receive()


def encode_arguments(arguments: Mapping[str, object] | None) -> str:
    """Returns `arguments` as JSON text, without the values that are not serializable."""
    serializable = {}
    for name, value in (arguments or {}).items():
        with contextlib.suppress(TypeError, ValueError, RecursionError):
            serializable[name] = json.loads(json.dumps(value, allow_nan=False, default=_convert_argument))
    return json.dumps(serializable, ensure_ascii=False)


def _convert_argument(value: object) -> object:
    """Undoes a framework's parsing of an argument. Raises `TypeError` for a client, a context or any other object."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, decimal.Decimal) and value.is_finite():
        return int(value) if value == int(value) else float(value)
    # An absolute path may be in a temporary directory, whose name is nondeterministic.
    if isinstance(value, uuid.UUID) or (isinstance(value, pathlib.PurePath) and not value.is_absolute()):
        return str(value)
    if isinstance(value, datetime.date):
        return value.isoformat()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if hasattr(type(value), "__pydantic_fields_set__"):
        return {name: field for name, field in vars(value).items() if not name.startswith("_")}
    raise TypeError(f"{type(value).__name__} is not a tool argument")


def format_text(value: object) -> str:
    """Returns `value` as text, without memory addresses, which are nondeterministic."""
    if isinstance(value, str):
        return value
    try:
        return json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError):
        return re.sub(r" at 0x[0-9a-f]+", "", str(value))
