"""Memoises the request conversion of the OpenAI and Anthropic SDKs.

On every call they check each message of the history against its type annotations, which takes most of the time of a
long conversation. For plain data that conversion is a pure function.
"""

from __future__ import annotations

import inspect
import marshal
import sys
from collections.abc import Awaitable, Callable

_SDK_PACKAGES = ("openai", "anthropic")
_PARAMETER_NAMES = ["data", "annotation", "inner_type"]
# Later versions encode reference counts, so equal values could get different keys.
_MARSHAL_VERSION = 2

_Key = tuple[bytes, int, int]
# Each entry also holds the two annotations, so that their ids stay unique.
_results: dict[_Key, tuple[bytes, object, object]] = {}


def memoize_request_conversion() -> None:
    """Wraps the conversion functions of each SDK that has been imported, unless their parameters have changed."""
    for package in _SDK_PACKAGES:
        module = sys.modules.get(f"{package}._utils._transform")
        for name, wrap in (("_transform_recursive", _wrap), ("_async_transform_recursive", _wrap_async)):
            convert = getattr(module, name, None)
            if convert is not None and list(inspect.signature(convert).parameters) == _PARAMETER_NAMES:
                setattr(module, name, wrap(convert))


def _serialize(value: object) -> bytes | None:
    """Returns `None` unless `value` is a dictionary of built-in types."""
    try:
        return marshal.dumps(value, _MARSHAL_VERSION) if type(value) is dict else None
    except ValueError:
        return None


def _build_key(data: object, annotation: object, inner_type: object) -> _Key | None:
    """Only the items of a list, which have an `inner_type`, recur in later requests."""
    serialized_data = None if inner_type is None else _serialize(data)
    return None if serialized_data is None else (serialized_data, id(annotation), id(inner_type))


def _store_result(key: _Key | None, result: object, annotation: object, inner_type: object) -> object:
    if key is not None and (serialized_result := _serialize(result)) is not None:
        _results[key] = (serialized_result, annotation, inner_type)
    return result


def _wrap(convert: Callable[..., object]) -> Callable[..., object]:
    def convert_once(data: object, *, annotation: object, inner_type: object = None) -> object:
        key = _build_key(data, annotation, inner_type)
        if key in _results:
            return marshal.loads(_results[key][0])
        return _store_result(key, convert(data, annotation=annotation, inner_type=inner_type), annotation, inner_type)

    return convert_once


def _wrap_async(convert: Callable[..., Awaitable[object]]) -> Callable[..., object]:
    async def convert_once(data: object, *, annotation: object, inner_type: object = None) -> object:
        key = _build_key(data, annotation, inner_type)
        if key in _results:
            return marshal.loads(_results[key][0])
        result = await convert(data, annotation=annotation, inner_type=inner_type)
        return _store_result(key, result, annotation, inner_type)

    return convert_once
