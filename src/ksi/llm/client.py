"""Sends requests for one model: charges each, tries again, and finds how far a fault reaches.

KSI's own calls and the proxy's both go through it.
"""

import logging
import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from ksi.errors import (
    AuthenticationFailure,
    ContentRefused,
    ContextOverflow,
    KsiError,
    ModelError,
    ProviderUnavailable,
    TransientError,
)
from ksi.llm.chat import CallTimeout
from ksi.llm.endpoint import ApiRequest, Endpoint, Received
from ksi.llm.faults import Fault, Kind
from ksi.llm.hosts import OLLAMA_WINDOW, ApiProtocol
from ksi.llm.pricing import charge_for, note_served_model, usage_of
from ksi.protocols import Meter
from ksi.text.json_values import Json

log = logging.getLogger(__name__)

T = TypeVar("T")

_REPLY_KEY: dict[ApiProtocol, str] = {
    "messages": "content",
    "responses": "output",
    "chat": "choices",
}
_CONVERSATION = ("system", "instructions", "messages", "input")
_TEST_SILENCE_SEC = 30.0

PATIENCE_SEC = 300.0
_FLEX_PATIENCE_SEC = 3600.0
_TRIES: dict[Kind, int] = {"outage": 8, "malformed": 4, "over_rate": 4, "silent": 3}
_TRIES_OF_A_NEW_ADDRESS = 4
_FIRST_DELAY_SEC, _LONGEST_DELAY_SEC = 0.25, 30.0
_SHORTEST_GAP_SEC, _LONGEST_GAP_SEC = 0.05, 10.0


class _Unanswered(CallTimeout, TransientError):
    """An attempt that meets it is tried again, from its recorded steps."""


class Client:
    """Sends requests for one model.

    `model` is the name at the host, and `name` is `PROVIDER/NAME`.
    """

    def __init__(self, endpoint: Endpoint, model: str) -> None:
        self.endpoint = endpoint
        self.host = endpoint.host
        self.model = model
        self.name = f"{self.host.name}/{model}"
        self.cuts_prompts_at = 0
        """The window of a server that cuts a longer prompt without an error."""
        self._limiter = Limiter()

    def send_once(
        self, request: ApiRequest, meter: Meter, on_chunk: Callable[[bytes], None] | None = None
    ) -> Json | Fault:
        """Make one request and charge for it. `on_chunk` sees the response's bytes arrive."""
        received, started = Received(), time.monotonic()
        try:
            self.endpoint.exchange(request, received, on_chunk)
        finally:
            served = received.response.get("model")
            if self.host.names_deployments and served and served != self.model:
                note_served_model(self.name, str(served))
            if charge := charge_for(self.name, request, received):
                meter.charge(charge)
        if received.fault:
            return received.fault
        written = received.response.get(_REPLY_KEY[request.protocol])
        if not isinstance(written, list) or (request.protocol == "chat" and not written):
            return Fault.malformed()
        if self.endpoint.is_flex:  # The wait in the host's queue is not the agent's doing.
            meter.extend_deadline(time.monotonic() - started)
        return self._cut_prompt(request, received.response) or received.response

    def _cut_prompt(self, request: ApiRequest, response: Json) -> Fault | None:
        usage, window = usage_of(request.protocol, response.get("usage")), self.cuts_prompts_at
        if not window or usage.total - usage.output_tokens < window - 1:
            return None
        said = f"The server cut the prompt to its window of {window:,} tokens. {OLLAMA_WINDOW}"
        return Fault(400, said, "overflow", body={"error": {"message": said}}, window=window)

    def send(
        self, request: ApiRequest, meter: Meter, try_once: Callable[[], T | Fault]
    ) -> T | Fault:
        """Try until there is a response or a refusal. A fault that does not pass is raised."""
        is_flex = self.endpoint.is_flex
        retries = Retries(self._limiter, meter, lambda: self._answers(request, meter), is_flex)
        outcome = retries.run(try_once)
        if not isinstance(outcome, Fault) or not outcome.may_pass:
            return outcome
        if not retries.request_is_to_blame:
            raise ProviderUnavailable(f"{self.name} {self._trouble(outcome)}. {outcome}")
        if outcome.kind == "silent":
            raise _Unanswered(f"{self.name} fell silent on this request. {outcome}")
        raise ModelError(f"{self.name} keeps failing on this request alone. {outcome}")

    def error_for(self, fault: Fault, request: ApiRequest, meter: Meter) -> KsiError:
        """The error for a refusal: a `RunStopped` if every request would get one."""
        if fault.kind == "overflow":
            return ContextOverflow(f"the request is too long for {self.name}. {fault}")
        if fault.kind == "flagged":
            return ContentRefused(f"{self.name} refused the request's content. {fault}")
        if fault.kind == "credit":
            return AuthenticationFailure(f"{self.name} has no credit or quota left. {fault}")
        if fault.kind == "no_model":
            remedy = self.host.model_remedy.format(model=self.model)
            return ProviderUnavailable(f"{self.name} was not found; {remedy}. {fault}")
        if fault.kind != "key" and not self._refuses_everything(request, meter):
            return ModelError(f"{self.name} refused the request. {fault}")
        for header, variable in self.host.header_variables.items():
            if header in fault.message:
                return AuthenticationFailure(f"{self.name} needs a valid {variable}. {fault}")
        if fault.kind == "key" or fault.status == 403:
            where = f", from {self.host.key_page}" if self.host.key_page else ""
            source = "the key command" if self.endpoint.key.command else self.host.key_variable
            remedy = f"check {source}{'' if self.endpoint.key.command else where}"
            return AuthenticationFailure(f"{self.name} refused the key; {remedy}. {fault}")
        hint = "; if it is the tools, try --tool-protocol text" if "tools" in request.body else ""
        return ProviderUnavailable(f"{self.name} refuses every request{hint}. {fault}")

    def _refuses_everything(self, request: ApiRequest, meter: Meter) -> bool:
        test = _with_harmless_text(request)
        outcome = self.send(test, meter, lambda: self.send_once(test, meter))
        return isinstance(outcome, Fault) and outcome.kind != "bad_tool_call"

    def _answers(self, request: ApiRequest, meter: Meter) -> bool:
        meter.check()
        silence = min(request.silence_sec or _TEST_SILENCE_SEC, _TEST_SILENCE_SEC)
        test = replace(_with_harmless_text(request), silence_sec=silence)
        return not isinstance(self.send_once(test, meter), Fault)

    def _trouble(self, fault: Fault) -> str:
        address = f"check its address (--base-url, or {self.host.url_variable})"
        if fault.kind == "over_rate":
            return (
                f"takes only {fault.tokens_per_minute:,} tokens a minute from this account; "
                f"raise that limit, or pass --context-tokens {fault.tokens_per_minute}"
            )
        if fault.kind == "malformed":
            return f"sends no replies; {address}"
        if "CERTIFICATE_VERIFY_FAILED" in fault.message:
            return (
                "has a certificate that this machine does not trust; "
                "name your certificate authority's file in SSL_CERT_FILE"
            )
        if fault.status is None and self.endpoint.proxy:
            return "cannot be reached; check the proxy (HTTPS_PROXY or ALL_PROXY), and NO_PROXY"
        if fault.status is None and fault.kind == "outage":
            return f"cannot be reached; {address}, and that the server is running"
        if fault.retry_after:
            return f"still asks for a pause of {fault.retry_after:.0f} s"
        return "keeps failing"


def _with_harmless_text(request: ApiRequest) -> ApiRequest:
    """The same settings and tools, around a conversation that costs next to nothing."""
    body = {key: value for key, value in request.body.items() if key not in _CONVERSATION}
    key = "input" if request.protocol == "responses" else "messages"
    # A host refuses its JSON mode to a prompt without that word.
    text = "Say OK, in JSON." if "response_format" in body else "Say OK."
    content = [{"type": "text", "text": text}] if request.protocol == "messages" else text
    return replace(request, body=body | {key: [{"role": "user", "content": content}]})


class Limiter:
    """Paces all workers of one model.

    When the provider is crowded they pause together and then start one at a time. The gap between
    starts doubles with each new pause, and shrinks to nothing as replies arrive.
    """

    def __init__(self) -> None:
        self.replies = 0
        self._paused_until = 0.0
        self._next_start = 0.0
        self._gap = 0.0
        self._lock = threading.Lock()

    def wait_for_turn(self, meter: Meter) -> None:
        while True:
            with self._lock:
                start = max(time.monotonic(), self._next_start)
                self._next_start = start + self._gap
            if (seconds := start - time.monotonic()) > 0:
                meter.wait(seconds)
            if start >= self._paused_until:
                return

    def pause(self, seconds: float) -> None:
        with self._lock:
            now = time.monotonic()
            # Requests that were in flight together fail together, and count once.
            if now >= self._paused_until:
                self._gap = min(max(2 * self._gap, _SHORTEST_GAP_SEC), seconds, _LONGEST_GAP_SEC)
            self._paused_until = max(self._paused_until, now + seconds)
            self._next_start = max(self._next_start, self._paused_until)

    def replied(self) -> None:
        with self._lock:
            self.replies += 1
            self._gap = self._gap * 0.8 if self._gap > _SHORTEST_GAP_SEC / 10 else 0.0


class Retries:
    """The tries of one call. `host_answers` sends a tiny request, to test the host itself."""

    def __init__(
        self, limiter: Limiter, meter: Meter, host_answers: Callable[[], bool], is_flex: bool
    ) -> None:
        self._patience_sec = _FLEX_PATIENCE_SEC if is_flex else PATIENCE_SEC
        self.request_is_to_blame = False
        self._limiter = limiter
        self._meter = meter
        self._host_answers = host_answers
        self._faults = Counter[Kind]()
        self._last_reply = (limiter.replies, 0.0)

    def run(self, try_once: Callable[[], T | Fault]) -> T | Fault:
        """The first outcome that is no passing fault, or the fault at which we gave up."""
        started, waited = time.monotonic(), 0.0
        while isinstance(outcome := self._try(try_once), Fault) and outcome.may_pass:
            self._faults[outcome.kind] += 1
            if self._is_hopeless(outcome, max(waited, time.monotonic() - started)):
                break
            delay = _delay(outcome, self._faults.total())
            log.info("trying again in %.1f s after %s", delay, outcome)
            # The meter does the waiting, so that a run can stop meanwhile.
            wait = self._limiter.pause if outcome.kind == "crowded" else self._meter.wait
            wait(delay)
            waited += delay
        return outcome

    def _try(self, try_once: Callable[[], T | Fault]) -> T | Fault:
        self._limiter.wait_for_turn(self._meter)
        self._meter.check()
        started = time.monotonic()
        outcome = try_once()
        if isinstance(outcome, Fault):
            self._meter.extend_deadline(time.monotonic() - started)
        else:
            self._limiter.replied()
        return outcome

    def _is_hopeless(self, fault: Fault, waited: float) -> bool:
        if (fault.retry_after or 0) > 2 * self._patience_sec:
            return True
        if fault.kind == "outage" and fault.status is None and not self._limiter.replies:
            return self._faults[fault.kind] >= _TRIES_OF_A_NEW_ADDRESS
        if fault.kind in _TRIES and self._faults[fault.kind] >= _TRIES[fault.kind]:
            self.request_is_to_blame = fault.kind != "over_rate" and self._host_answers()
            if self.request_is_to_blame or fault.kind != "outage":
                return True
        # Patience starts anew whenever any worker has had a reply.
        if self._limiter.replies > self._last_reply[0]:
            self._last_reply = (self._limiter.replies, waited)
        return waited - self._last_reply[1] >= self._patience_sec


def _delay(fault: Fault, tries: int) -> float:
    if fault.retry_after is None:
        return _usual_delay(tries) * random.uniform(1, 2)
    # A host that keeps asking for no wait at all must not be sent requests without end.
    return max(fault.retry_after * random.uniform(1, 1.1), 0.01 * tries)


def _usual_delay(tries: int) -> float:
    return min(_FIRST_DELAY_SEC * 2.0 ** min(tries - 1, 10), _LONGEST_DELAY_SEC)
