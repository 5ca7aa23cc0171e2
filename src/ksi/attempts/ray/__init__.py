"""Runs attempts and their grading on a Ray cluster.

The driver keeps the store, the budget and the model. A worker gets one job with its files, and
asks the driver for everything else over a channel of the broker.
"""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ksi.errors import MissingExtraError, SandboxUnavailable
from ksi.text import describe


@contextmanager
def connected(address: str | None) -> Iterator[bool]:
    """Join or start a cluster, and yield whether it was started. A program's own stays open."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Under `uv run`, Ray would send the whole current folder to workers, with any profile in it.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    address = address or os.environ.get("RAY_ADDRESS")
    if not address:
        # Despite its name, on every system this keeps a new cluster's ports on loopback.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    try:
        import ray
    except ImportError as error:
        raise MissingExtraError.needed_by("--executor ray", "ray") from error

    if ray.is_initialized():
        yield False
        return
    try:
        with _own_signal_handler():
            ray.init(
                address or "local",
                include_dashboard=None if address else False,
                log_to_driver=False,
                logging_level=logging.ERROR,
            )
    except Exception as error:  # Ray raises the plain kind too.
        where = f"join the Ray cluster at {address}" if address else "start Ray"
        raise SandboxUnavailable(f"cannot {where}: {describe(error)}") from error
    try:
        yield not address
    finally:
        ray.shutdown()


@contextmanager
def _own_signal_handler() -> Iterator[None]:
    """Ray takes over SIGTERM, and would exit before the run has stopped cleanly."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
