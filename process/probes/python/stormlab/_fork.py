"""Forks a process for each run, so that start-up runs only once."""

from __future__ import annotations

import gc
import os
import random

from ._connection import Connection


def fork_for_each_run() -> None:
    """Returns in a new forked process for each run, or in this process if Stormlab does not request a fork."""
    # Otherwise the first garbage collection in each forked process would write to, and so copy, every page.
    gc.freeze()
    # A Node child process that starts during a run is never forked, so it must skip the warm-up that this enables.
    os.environ.pop("STORMLAB_WARMUP_URL", None)
    connection = Connection("forks", process=os.getpid())
    random_state = random.getstate()
    while connection.receive()["type"] == "fork":
        if os.fork() == 0:
            random.setstate(random_state)
            break
        connection.send("exited", status=os.wait()[1])
    connection.socket.close()
