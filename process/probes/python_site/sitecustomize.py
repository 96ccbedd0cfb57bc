"""Loaded by each Python process of an application."""

import gc
import importlib
import os
import sys


def _load_shadowed_module() -> None:
    """Runs the `sitecustomize` that this one hides, if there is one."""
    directory = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != directory]
    this_module = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this_module)


# Full garbage collections take a fifth of start-up, and in a forked process they copy every page.
gc.set_threshold(*gc.get_threshold()[:2], 2**30)
for _variable, _module in (("STORMLAB_INSTRUMENT", "_instrument"), ("STORMLAB_SERVICE", "_service")):
    if _variable in os.environ and "STORMLAB_PROBE" in os.environ:
        importlib.import_module(f"stormlab.{_module}").install_hooks(os.environ[_variable])
_load_shadowed_module()
