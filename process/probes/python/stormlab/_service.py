"""Moves the lazy initialisation in an HTTP service's libraries before its snapshot, with no call from the service.

The snapshot is the suspended process that Stormlab forks for each test run.
Stormlab sends a signal when the service is ready, and in its first run another one at the end.
"""

from __future__ import annotations

import gc
import os
import signal
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from ._source import is_application_source
from ._warmup import WarmupCache

_WARMUP_SIGNAL = 61


class _ServiceWarmup:
    """A snapshot may precede the first signal, so later start-ups warm up once the application's modules are loaded."""

    def __init__(self) -> None:
        self.cache = WarmupCache()
        # The file beside the warm-up cache that names the last application module loaded in the first start-up.
        self.module_record = Path(os.environ["STORMLAB_DEFERRED"] + ".module")
        self.trigger_module = self.module_record.read_text() if self.module_record.exists() else None
        self.last_module = ""
        self.is_ready = False

    def warm_up(self) -> None:
        self.cache.warm_up()
        # Otherwise the first garbage collection in each forked process would copy every page.
        gc.freeze()

    def handle_module_loaded(self, name: str) -> None:
        if not self.is_ready:
            self.last_module = name
            if name == self.trigger_module:
                self.warm_up()

    def handle_signal(self, *_: object) -> None:
        if not self.is_ready:
            self.is_ready = True
            self.warm_up()
        elif self.trigger_module is None:
            self.cache.record()
            self.module_record.write_text(self.last_module)


def install_hooks(directory: str) -> None:
    if sys.platform != "linux":
        return
    warmup, original_exec_module = _ServiceWarmup(), SourceFileLoader.exec_module

    def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
        original_exec_module(loader, module)
        if loader.path.startswith(directory) and is_application_source(loader.path, directory):
            warmup.handle_module_loaded(module.__name__)

    SourceFileLoader.exec_module = exec_module  # type: ignore[method-assign,assignment]
    signal.signal(_WARMUP_SIGNAL, warmup.handle_signal)
