"""Applies the `tool` decorator to the application's functions as they load, if a scenario sets `target.instrument`."""

from __future__ import annotations

import ast
import fnmatch
import json
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from ._source import is_application_source
from ._tool import tool

# The name of a function or a glob, and the name of its tool if that differs.
_Patterns = Sequence[tuple[str, str | None]]


def install_hooks(settings_json: str) -> None:
    settings = json.loads(settings_json)
    original_get_code = SourceFileLoader.get_code

    def compile_file(path: str) -> CodeType | None:
        is_source = is_application_source(path, settings["directory"])
        return _compile_with_tools(path, settings["functions"]) if is_source else None

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        return compile_file(loader.get_filename(name)) or original_get_code(loader, name)

    def replace_main_script(frame: FrameType, _event: str, _argument: object) -> None:
        """The interpreter compiles a script with no loader, so this runs it in place of its first frame."""
        if frame.f_globals.get("__name__") == "__main__" and frame.f_code.co_name == "<module>":
            sys.settrace(None)
            if frame.f_back is None and (code := compile_file(frame.f_code.co_filename)):
                sys.call_tracing(exec, (code, frame.f_globals))
                raise SystemExit

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]
    sys.settrace(replace_main_script)


def create_decorator(name: str) -> Callable[[Any], Any]:
    return lambda function: tool(function, name=name)


def _compile_with_tools(path: str, patterns: _Patterns) -> CodeType | None:
    """Returns the code of the file at `path` with its tools wrapped, or `None` if it defines no tool."""
    tree, has_tool = ast.parse(Path(path).read_bytes(), path), False
    for node in ast.walk(tree):
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)) and (name := _find_tool_name(node.name, patterns)):
            source = f"__import__('stormlab')._instrument.create_decorator({name!r})"
            decorator = ast.parse(source, mode="eval").body
            for child in ast.walk(decorator):
                ast.copy_location(child, node)
            node.decorator_list.append(decorator)
            has_tool = True
    return compile(tree, path, "exec", dont_inherit=True) if has_tool else None


def _find_tool_name(function_name: str, patterns: _Patterns) -> str | None:
    matches = (name or function_name for pattern, name in patterns if fnmatch.fnmatchcase(function_name, pattern))
    return next(matches, None)
