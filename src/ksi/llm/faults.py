"""What a failed request means. Only the status and the provider's error object decide."""

import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

from ksi.errors import (
    AuthenticationFailure,
    ContextOverflow,
    KsiError,
    ModelError,
    ProviderUnavailable,
)
from ksi.redaction import redact
from ksi.text import clip, well_formed

_NO_CREDIT_CODES = {
    "billing_error",
    "billing_hard_limit_reached",
    "billing_not_active",
    "enforced_spend_limit_reached",
    "insufficient_quota",
}
_OVERFLOW_CODES = {
    "context_length_exceeded",
    "exceed_context_size_error",
    "request_too_large",
    "string_above_max_length",
}
# Some faults have no code of their own. A message can quote the request, so the phrases that
# stop a run count only at its start.
_NO_CREDIT = re.compile(r"Your credit balance is too low|You have reached your .{0,30}usage limits")
_UNKNOWN_ITEM = "Item with id"  # OpenAI's 404 for a part of the conversation, not for the model.
_OVERFLOW = re.compile(
    r"prompt is too long|^request too large|maximum context length"
    r"|(exceeds?|longer than|greater than) .{0,30}context (length|limit|size|window)",
    re.IGNORECASE,
)
_STATUS_OF_CODE = {
    "authentication_error": 401,
    "invalid_api_key": 401,
    "invalid_prompt": 400,
    "invalid_request_error": 400,
    "overloaded_error": 529,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "server_is_overloaded": 503,
}


@dataclass(frozen=True)
class Fault:
    """A request that brought no reply. `status` is None if no HTTP response came."""

    status: int | None
    message: str
    codes: frozenset[str] = frozenset()
    retry_after: float | None = None

    @classmethod
    def from_response(cls, status: int, body: Any, headers: Mapping[str, str]) -> "Fault":
        error = body.get("error") or body if isinstance(body, dict) else body
        if not isinstance(error, dict):
            error = {"message": error}
        details = error.get("details")
        names = [error.get("type"), error.get("code")]
        names.append(details.get("error_code") if isinstance(details, dict) else None)
        codes = frozenset(str(name) for name in names if name)
        message = clip(redact(well_formed(str(error.get("message") or body))), 1000)
        return cls(_true_status(status, codes), message, codes, _retry_after(headers))

    @property
    def crowded(self) -> bool:
        """The provider has too much to do, so every worker should slow down."""
        return self.status in (429, 503, 529) or self.retry_after is not None

    def as_error(self, model: str, key_variable: str) -> KsiError | None:
        """The error to raise, or None if the fault may pass."""
        said = f"HTTP {self.status}: {self.message}"
        if self.status is None:
            return None
        if self.status == 402 or self.codes & _NO_CREDIT_CODES or _NO_CREDIT.match(self.message):
            return AuthenticationFailure(f"{model} has no credit left. {said}")
        not_found = self.status == 404 and not self.message.startswith(_UNKNOWN_ITEM)
        if not_found or "model_not_found" in self.codes:
            return ProviderUnavailable(f"{model} was not found; check its name and URL. {said}")
        if self.status in (401, 403):
            return AuthenticationFailure(f"{model} refused the key; check {key_variable}. {said}")
        if self.status == 413 or self.codes & _OVERFLOW_CODES or _OVERFLOW.search(self.message):
            return ContextOverflow(f"the request is too long for {model}. {said}")
        if self.status in (408, 409, 429) or self.status >= 500:
            return None
        return ModelError(f"{model} refused the request. {said}")

    def __str__(self) -> str:
        return f"HTTP {self.status}: {self.message}" if self.status else self.message


def _true_status(status: int, codes: frozenset[str]) -> int:
    """An error inside a 200 gets the status that its code stands for."""
    if status != 200:
        return status
    for code in sorted(codes):
        if re.fullmatch(r"[45]\d\d", code):
            return int(code)
        if code in _STATUS_OF_CODE:
            return _STATUS_OF_CODE[code]
    return 400 if any("policy" in code for code in codes) else 500


def _retry_after(headers: Mapping[str, str]) -> float | None:
    value = headers.get("retry-after", "")
    try:
        milliseconds = headers.get("retry-after-ms")
        seconds = float(milliseconds) / 1000 if milliseconds else float(value)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
        except ValueError:
            return None
    return seconds if math.isfinite(seconds) and seconds >= 0 else None
