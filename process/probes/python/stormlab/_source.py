"""Tells the application's own source files from those of its libraries."""

from __future__ import annotations

import os


def is_application_source(path: str, directory: str) -> bool:
    """Returns whether `path` is a file under `directory`, and not in a virtual environment there."""
    relative_parts = os.path.relpath(os.path.realpath(path), directory).split(os.sep)
    is_library = not {"site-packages", "dist-packages"}.isdisjoint(relative_parts)
    is_standard = path.startswith((os.path.dirname(os.__file__) + os.sep, os.path.dirname(__file__) + os.sep))
    return relative_parts[0] != os.pardir and not is_library and not is_standard and os.path.isfile(path)
