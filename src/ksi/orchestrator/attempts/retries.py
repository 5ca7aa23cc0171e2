"""Keeps a fault of the machine from passing for a verdict."""

import logging
from collections.abc import Callable
from typing import TypeVar

from ksi.errors import TransientError
from ksi.orchestrator.services.cancellation import Cancellation
from ksi.text.redaction import redact

log = logging.getLogger(__name__)

T = TypeVar("T")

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
