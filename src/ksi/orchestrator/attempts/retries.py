"""Keeps a fault of the machine from passing for a verdict."""

import logging
import shutil
import tempfile
from collections.abc import Callable
from typing import TypeVar

from ksi.errors import StoreError, TransientError
from ksi.orchestrator.services.cancellation import Cancellation
from ksi.redaction import redact

log = logging.getLogger(__name__)

T = TypeVar("T")

MIN_FREE_BYTES = 16 * 2**20
_FIRST_RETRY_SEC, _LONGEST_RETRY_SEC = 0.2, 30


def with_retries(
    work: Callable[[], T],
    task_id: str,
    retries: int,
    cancellation: Cancellation,
    on_retry: Callable[[], None] = lambda: None,
) -> T:
    """Try again after a `TransientError`, with growing pauses. The last one is raised."""
    for retry in range(retries):
        try:
            return work()
        except TransientError as error:
            cancellation.wait(min(_FIRST_RETRY_SEC * 2**retry, _LONGEST_RETRY_SEC))
            log.warning("trying %s again after %s", task_id, redact(str(error)))
            on_retry()
    return work()


def require_room_for_workspaces() -> None:
    """On a full disk commands and graders fail, whatever the agent did."""
    try:
        folder = tempfile.gettempdir()
        disk = shutil.disk_usage(folder)
    except OSError as error:
        raise StoreError(f"no room for workspaces: {error}") from error
    if disk.total and disk.free < MIN_FREE_BYTES:
        raise StoreError(
            f"the disk that holds {folder} is full; free some space, or point TMPDIR elsewhere"
        )
