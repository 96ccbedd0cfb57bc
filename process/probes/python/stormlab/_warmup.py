"""Moves the lazy initialisation of libraries to start-up, before the process is forked for each test run."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import inspect
import io
import os
import pickle
import platform
import re
import sys
import sysconfig
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from ._schema_cache import memoize_tool_schemas
from ._sdk_cache import memoize_request_conversion

_MemoizedFunction = type(functools.cache(len))


class WarmupCache:
    """A file of calls that initialise libraries. The first run writes it, and later start-ups repeat the calls.

    They import modules, build Pydantic models, compile regular expressions, and fill caches of facts about types.
    """

    def __init__(self) -> None:
        self.path = Path(os.environ["STORMLAB_DEFERRED"]) if "STORMLAB_DEFERRED" in os.environ else None
        self.initial_modules = set(sys.modules)

    def warm_up(self) -> None:
        """Makes the recorded calls, if the file exists."""
        if self.path is None or not self.path.exists():
            return
        for pickled_call in pickle.loads(self.path.read_bytes() or pickle.dumps([])):
            with contextlib.suppress(Exception):
                pickle.loads(pickled_call)()
        # Each SDK client calls this, and the first call starts a child process.
        platform.platform()
        memoize_request_conversion()
        memoize_tool_schemas()
        self.path = None

    def record(self) -> None:
        """Writes the file, unless it existed at start-up."""
        if self.path is None:
            return
        libraries, pickled_calls = _list_library_modules(), []
        for call in self._iter_calls(libraries):
            with contextlib.suppress(Exception):
                _LibraryPickler(buffer := io.BytesIO(), libraries).dump(call)
                pickled_calls.append(buffer.getvalue())
        self.path.write_bytes(pickle.dumps(pickled_calls))

    def _iter_calls(self, libraries: dict[str, ModuleType]) -> Iterator[Callable[[], object]]:
        yield from (
            functools.partial(importlib.import_module, name) for name in libraries if name not in self.initial_modules
        )
        for model in _iter_pydantic_models():
            if vars(model).get("__pydantic_complete__"):
                yield model.model_rebuild
        for _, pattern, flags in list(vars(re).get("_cache", ())):
            yield functools.partial(re.compile, pattern, flags)
        values = (value for module in libraries.values() for value in list(vars(module).values()))
        for function in dict.fromkeys(value for value in values if type(value) is _MemoizedFunction):
            yield from _iter_cached_type_queries(function)


class _LibraryPickler(pickle.Pickler):
    """Refuses any reference to the application's own code, since importing that may have side effects."""

    def __init__(self, file: io.BytesIO, libraries: Container[str]) -> None:
        super().__init__(file)
        self.libraries = libraries

    def reducer_override(self, value: Any) -> Any:
        is_reference = isinstance(value, (type, FunctionType))
        if is_reference and value.__module__ not in self.libraries and value.__module__ != "builtins":
            raise pickle.PicklingError(f"{value.__module__} is not a library")
        return NotImplemented


def _list_library_modules() -> dict[str, ModuleType]:
    directories = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    return {
        name: module
        for name, module in list(sys.modules.items())
        if str(inspect.getattr_static(module, "__file__", "")).startswith(directories)
    }


def _iter_pydantic_models() -> Iterator[Any]:
    pydantic = sys.modules.get("pydantic.main")
    unvisited_models = [pydantic.BaseModel] if pydantic else []
    while unvisited_models:
        yield (model := unvisited_models.pop())
        unvisited_models.extend(type.__subclasses__(model))


def _iter_cached_type_queries(function: Callable[..., object]) -> Iterator[Callable[[], object]]:
    """Yields the cached calls of `function` whose first argument is a type. Any other call may create a resource."""
    # The cache is reachable only through the garbage collector. Its keys have the positional arguments, a plain
    # object, and then the name and the value of each keyword argument.
    caches = [referent for referent in gc.get_referents(function) if type(referent) is dict]
    for key in [key for cache in caches for key in cache if type(key) is tuple and key]:
        if isinstance(key[0], type) or type(key[0]).__module__ == "typing":
            separator_index = next((index for index, item in enumerate(key) if type(item) is object), len(key))
            keywords = dict(zip(key[separator_index + 1 :: 2], key[separator_index + 2 :: 2], strict=False))
            if all(type(name) is str for name in keywords):
                yield functools.partial(function, *key[:separator_index], **keywords)
