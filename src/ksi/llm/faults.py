"""What a failed request means. Only the status and the provider's error object decide."""

import math
import re
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from ksi.text import clip, well_formed
from ksi.text.json_values import Json, amount, count, map_strings, objects, value_at
from ksi.text.redaction import scrub

Kind = Literal[
    # These may pass, so the request is sent again.
    "crowded",  # The host has too much to do, so every worker should slow down.
    "outage",  # A server error, or a connection that was lost.
    "silent",
    "malformed",
    "over_rate",  # The request alone is larger than the account may send in a minute.
    # These stop the run.
    "key",
    "credit",
    "no_model",
    # These belong to one request.
    "flagged",
    "overflow",
    "bad_tool_call",  # The server could not parse the call that its model wrote.
    # This is either, and a test request tells which.
    "refused",
]

# Some faults have no code of their own. A message can quote the request, so the phrases that
# stop a run count only at its start.
_NO_CREDIT = re.compile(
    r"Your credit balance is too low|You have reached your .{0,30}usage limits"
    r"|(Budget|Key) (limit|has been) exceeded|Your team .{0,40} has either used all available cred"
)
_NO_CREDIT_CODES = {
    "billing_error",
    "billing_hard_limit_reached",
    "billing_not_active",
    "budget_exceeded",
    "enforced_spend_limit_reached",
    "insufficient_quota",
}
_BAD_KEY = re.compile(r"API key (not valid|expired)|Please pass a valid API key|Incorrect API key")
_NO_MODEL = re.compile(
    r"\S+ is not a valid model ID|Model Not Exist|Invalid model name"
    r"|The provided model identifier is invalid|Invocation of model ID .* with on-demand"
)
_UNKNOWN_ITEM = "Item with id"  # OpenAI's 404 for a part of the conversation, not for the model.
_FLAGGED = re.compile(r"\bflagged\b|content (management|filtering) policy|Content Exists Risk")
_FLAGGED_CODES = {"content_filter", "content_policy_violation", "invalid_prompt"}
_OVERFLOW = re.compile(
    r"(prompt|input) is too long|^request too large|maximum (context|prompt|input) (length|limit)"
    r"|(exceeds?|longer than|greater than) .{0,30}context (length|limit|size|window)"
    r"|input token count .{0,20}exceeds|input tokens exceed|reduce the length of the messages"
    r"|Trying to keep the first \d+ tokens|truncate prompt with n_keep|input_too_large"
    r"|current length is \d+ while limit|`inputs` tokens \+ `max_new_tokens` must be",
    re.IGNORECASE,
)
_OVERFLOW_CODES = {
    "context_length_exceeded",
    "exceed_context_size_error",
    "request_too_large",
    "string_above_max_length",
}
_BAD_TOOL_CALL = re.compile(r"error parsing tool call|Failed to parse (tool call|input at pos)")
# Local servers answer 500 when a model's chat template refuses the conversation.
_TEMPLATE = re.compile(r"Jinja|raise_exception|roles must alternate|param requires --jinja")
_RATE = re.compile(r"per min.{0,20}Limit:? (\d+), Requested:? (\d+)")
_WINDOW = re.compile(
    r"(?:maximum (?:context|prompt|input) length (?:is|of)|context (?:size|length) (?:\(|of only)"
    r"|while limit is|n_ctx \(|must be <=|tokens allowed \(?|tokens >|limit of) ?(\d{4,})"
)
_WAIT = re.compile(r"(?:retry|try again) (?:in|after) ([\d.]+) ?s", re.IGNORECASE)
_REQUEST_ID = re.compile(r"\b(?:req_\w{8,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\b")
_STATUS_OF_CODE = {
    "authentication_error": 401,
    "invalid_api_key": 401,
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
    kind: Kind
    retry_after: float | None = None
    body: Json = field(default_factory=dict)
    """The host's own error, without secrets."""
    window: int = 0
    """The model's context window, if the refusal names it."""
    tokens_per_minute: int = 0
    """What the account may send, with the limits of its replies, if the refusal names that."""

    @classmethod
    def malformed(cls, problem: str = "its response held no reply") -> "Fault":
        return cls(200, problem, "malformed")

    @classmethod
    def from_response(
        cls, status: int, body: Any, headers: Mapping[str, str], secrets: Collection[str] = ()
    ) -> "Fault":
        if objects(body):  # Gemini wraps its error in a list.
            body = objects(body)[0]
        body = map_strings(body, lambda text: scrub(text, secrets))
        error = body.get("error") or body if isinstance(body, dict) else body
        if not isinstance(error, dict):
            error = {"message": error}
        names = [error.get("type"), error.get("code"), value_at(error, "details", "error_code")]
        codes = {str(name) for name in (*names, value_at(error, "metadata", "error_type")) if name}
        said = str(error.get("message") or body)
        # OpenRouter's own message only says that the provider behind it failed.
        if raw := value_at(error, "metadata", "raw"):
            said += f": {raw}"
        message = clip(well_formed(_REQUEST_ID.sub("(id)", said)), 1000)
        status = _true_status(status, codes)
        wait = _retry_after(headers, error, message)
        kind = _kind(status, codes, message, error, wait)
        body = body if isinstance(body, dict) else {"error": error}
        window = count(error, "n_ctx") or _number(_WINDOW, message) if kind == "overflow" else 0
        rate = _number(_RATE, message) or int(amount(headers.get("x-ratelimit-limit-tokens")) or 0)
        return cls(status, message, kind, wait, body, window, rate)

    @property
    def may_pass(self) -> bool:
        return self.kind in ("crowded", "outage", "silent", "malformed", "over_rate")

    @property
    def may_blame_the_key(self) -> bool:
        """Bedrock and some gateways answer an expired token with 403."""
        return self.kind == "key" or (self.kind == "refused" and self.status == 403)

    def __str__(self) -> str:
        return f"HTTP {self.status}: {self.message}" if self.status else self.message


def _number(pattern: re.Pattern[str], message: str) -> int:
    found = pattern.search(message)
    return int(found[1]) if found else 0


def _kind(status: int, codes: set[str], message: str, error: Json, wait: float | None) -> Kind:
    if codes & _NO_CREDIT_CODES or _NO_CREDIT.match(message) or _quota_is_spent(error):
        return "credit"
    if status == 402:
        return "credit" if wait is None else "crowded"
    if status == 401 or _BAD_KEY.match(message):
        return "key"
    not_found = status == 404 and not message.startswith(_UNKNOWN_ITEM)
    if not_found or "model_not_found" in codes or _NO_MODEL.match(message):
        return "no_model"
    return _kind_for_this_request(status, codes, message, error, wait)


def _kind_for_this_request(
    status: int, codes: set[str], message: str, error: Json, wait: float | None
) -> Kind:
    if "tool_use_failed" in codes or _BAD_TOOL_CALL.search(message):
        return "bad_tool_call"
    if rate := _RATE.search(message):
        return "over_rate" if int(rate[2]) > int(rate[1]) else "crowded"
    if status == 413 and "rate_limit_exceeded" in codes:
        return "crowded"
    if status == 413 or codes & _OVERFLOW_CODES or _OVERFLOW.search(message):
        return "overflow"
    if status in (429, 503, 529) or (status >= 500 and wait is not None):
        return "crowded"
    if status in (408, 409, 498) or (status >= 500 and not _TEMPLATE.search(message)):
        return "outage"
    is_flagged = value_at(error, "metadata", "flagged_input") or _FLAGGED.search(message)
    return "flagged" if is_flagged or codes & _FLAGGED_CODES else "refused"


def _quota_is_spent(error: Json) -> bool:
    """Gemini suggests a wait of seconds even when the quota is the day's."""
    broken = (e for part in objects(error.get("details")) for e in objects(part.get("violations")))
    return any("PerDay" in str(each.get("quotaId")) for each in broken)


def _true_status(status: int, codes: set[str]) -> int:
    """An error inside a 200 gets the status that its code stands for."""
    if status != 200:
        return status
    for code in sorted(codes):
        if re.fullmatch(r"[45]\d\d", code):
            return int(code)
        if code in _STATUS_OF_CODE:
            return _STATUS_OF_CODE[code]
    return 400 if codes & _FLAGGED_CODES or any("policy" in code for code in codes) else 500


def _retry_after(headers: Mapping[str, str], error: Json, message: str) -> float | None:
    """The wait that a header asks for, or else the error's own details or words."""
    delays = [part["retryDelay"] for part in objects(error.get("details")) if "retryDelay" in part]
    in_words = _WAIT.search(message)
    value = headers.get("retry-after") or (delays[0] if delays else in_words and in_words[1])
    try:
        milliseconds = headers.get("retry-after-ms")
        seconds = float(milliseconds) / 1000 if milliseconds else float(str(value).rstrip("s"))
    except ValueError:
        try:
            seconds = parsedate_to_datetime(str(value)).timestamp() - time.time()
        except ValueError:
            return None
    return seconds if math.isfinite(seconds) and seconds >= 0 else None
