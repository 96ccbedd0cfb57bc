"""Converts a tool's result to JSON, and copies it with its strings and numbers replaced."""

from __future__ import annotations

import copy
import dataclasses
import decimal
import enum
import json
import math
import types
from collections import deque
from collections.abc import Mapping
from typing import Any

from ._connection import format_text

_MAX_DEPTH = 8
_SEQUENCE_TYPES = (list, tuple, deque)


def encode_result(result: object) -> str:
    """Returns a string as it is, and any other value as JSON text."""
    json_value = _convert_to_json(result, frozenset())
    return json_value if isinstance(json_value, str) else json.dumps(json_value, ensure_ascii=False)


def replace_result_values(result: object, text: str) -> object:
    """Returns a copy of `result` with the strings and numbers of `text`, which is in the format of `encode_result`."""
    try:
        is_string = isinstance(_convert_to_json(result, frozenset()), str)
        return _copy_with_replaced_values(result, text if is_string else json.loads(text))
    except Exception:
        return result  # The class of `result` does not support copying.


def _list_fields(value: object) -> dict[str, object]:
    """Returns the public attributes of a dataclass, a Pydantic model or a plain object. It calls no property."""
    if isinstance(value, (type, types.ModuleType, enum.Enum, BaseException)) or callable(value):
        return {}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    attributes = getattr(value, "__dict__", None)
    if not isinstance(attributes, dict):
        return {}
    return {name: field for name, field in attributes.items() if not name.startswith("_")}


def _convert_to_json(value: object, ancestor_ids: frozenset[int]) -> Any:
    if isinstance(value, enum.Enum):
        return _convert_to_json(value.value, ancestor_ids)
    if value is None or isinstance(value, (str, int)) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if id(value) in ancestor_ids or len(ancestor_ids) > _MAX_DEPTH:
        return None
    ancestor_ids |= {id(value)}
    if isinstance(value, _SEQUENCE_TYPES):
        return [_convert_to_json(item, ancestor_ids) for item in value]
    if isinstance(value, (set, frozenset)):
        return sorted((_convert_to_json(item, ancestor_ids) for item in value), key=str)
    fields = value if isinstance(value, Mapping) else _list_fields(value)
    if fields or isinstance(value, Mapping):
        return {format_text(key): _convert_to_json(field, ancestor_ids) for key, field in fields.items()}
    return format_text(value)


def _copy_with_replaced_values(value: Any, replacement: Any) -> Any:
    if replacement is None:
        return value
    if type(value) in (str, int, float, decimal.Decimal):
        return type(value)(replacement)
    if type(value) in (set, frozenset):
        return type(value)(map(_copy_with_replaced_values, sorted(value, key=str), replacement))
    if isinstance(value, _SEQUENCE_TYPES):
        # A named tuple is built from an iterable by `_make`.
        return getattr(value, "_make", type(value))(list(map(_copy_with_replaced_values, value, replacement)))
    if not isinstance(replacement, dict):
        return value
    duplicate = copy.copy(value)
    if isinstance(value, dict):
        for key, field in value.items():
            duplicate[key] = _copy_with_replaced_values(field, replacement[format_text(key)])
    else:
        for name, field in _list_fields(value).items():
            # This bypasses frozen dataclasses and validation on assignment.
            object.__setattr__(duplicate, name, _copy_with_replaced_values(field, replacement[name]))
    return duplicate
