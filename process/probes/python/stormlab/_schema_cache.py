"""Memoises the Pydantic class that LangChain derives from the arguments of a tool.

Releases that do not cache it rebuild it for every tool on each model call, which takes most of the time of a run.
"""

from __future__ import annotations

import functools
import sys
from typing import Any


def memoize_tool_schemas() -> None:
    """Wraps the function that builds the class, if a release of LangChain without such a cache has been imported."""
    module: Any = sys.modules.get("langchain_core.utils.pydantic")
    create_model = getattr(module, "_create_subset_model_v2", None)
    has_own_cache = hasattr(sys.modules.get("langchain_core.tools.base"), "_patch_json_schema_cache")
    if create_model is None or has_own_cache:
        return
    models: dict[tuple[object, str], object] = {}

    @functools.wraps(create_model)
    def create_model_once(name: str, model: Any, *args: object, **kwargs: object) -> object:
        # An application may edit the fields or the docstring of `model` between calls.
        key = (model, repr((name, args, kwargs, model.__doc__, model.model_fields)))
        if key not in models:
            models[key] = create_model(name, model, *args, **kwargs)
        return models[key]

    module._create_subset_model_v2 = create_model_once
