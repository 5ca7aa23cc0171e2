"""One attempt's way to the model: admits each call, keeps the caps, and records what was said."""

import json
import logging
import re
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from ksi.errors import AttemptCapReached, KsiError, RunStopped, TransientError
from ksi.llm.client import Client
from ksi.llm.endpoint import PATHS, ApiRequest
from ksi.llm.faults import Fault
from ksi.llm.proxy.policy import Call, Refusal, admit
from ksi.llm.proxy.server import Relay, Request, Response, error_body, send_error
from ksi.llm.proxy.transcript import CallLog, newest_messages, tool_names
from ksi.protocols import AttemptControl
from ksi.text import digest
from ksi.tokens import Charge, TokenUsage

log = logging.getLogger(__name__)

_POLL_SEC = 0.1
# An agent may answer a refusal by dropping a feature. Some repeat the request for minutes.
_REFUSALS_BEFORE_A_TEST = 4
# Times and ids differ on each run. A lone digit stays, since it may be an exit code.
_TIME_OR_ID = re.compile(r"[0-9a-f][0-9a-f.-]+")


class LimitReached(Exception):
    """The attempt may start no further call. The message is its `stop_reason`."""


class _StreamBroke(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


@dataclass(frozen=True)
class RecordedReply:
    """A reply that can be replayed.

    `sent` is what the agent received, and `response` is the same in its unstreamed form.
    """

    sent: str
    response: dict[str, Any]
    usage: TokenUsage


class Gateway:
    """Answers the requests whose path starts with `prefix`.

    The prefix is a secret, since a sandbox with a network shares its ports with the whole host.
    """

    def __init__(
        self, client: Client, control: AttemptControl, *, max_calls: int, replay: bool
    ) -> None:
        self.prefix = f"/{secrets.token_hex(12)}"
        self.call_log = CallLog("")
        self.usage = TokenUsage()
        self.calls = 0
        self.dropped_fields: set[str] = set()
        self.stop: Exception | None = None
        """Why the agent must end now. No call starts once this is set."""
        self._last_fault: tuple[Fault, ApiRequest] | None = None
        self._client = client
        self._control = control
        self._replay = Replay(control, is_sound=replay)
        self._calls_left = max_calls
        self._under_way = 0
        self._refusals = 0
        self._has_warned = False
        self._state = threading.Condition()

    def handle(self, request: Request, response: Response) -> None:
        try:
            self._answer_within_limits(self._admit(request), response)
        except Refusal as refusal:
            # Agents try optional paths, such as the one that counts tokens, and do without them.
            if refusal.status != 404 and not self._has_warned:
                self._has_warned = True
                log.warning("the model proxy refused a request of the agent. %s", refusal)
            send_error(response, refusal.status, error_body(str(refusal)))
        except Exception as error:  # noqa: BLE001 - the attempt's own thread raises it
            self.stop = self.stop or error
            if not response.started:
                send_error(response, 400, error_body("KSI has ended this attempt."))

    def must_stop(self) -> bool:
        """A call under way outlasts the deadline, which moves if the provider was at fault."""
        self._control.wait(0)
        with self._state:
            if not self._under_way and self._is_out_of_time():
                self.stop = self.stop or LimitReached("timeout")
        return self.stop is not None

    def provider_error(self, *, agent_failed: bool) -> KsiError | None:
        """What went wrong with the agent's last call, if anything did that bears on its result."""
        if self._last_fault is None:
            return None
        fault, request = self._last_fault
        if fault.may_pass:
            return TransientError(f"the reply of {self._client.name} broke off. {fault}")
        # An agent that never got a reply may still exit with 0.
        matters = agent_failed or not self.calls
        return self._client.error_for(fault, request, self._control) if matters else None

    def settle(self) -> None:
        """Wait for the calls under way. They are billed, whether or not anyone still listens."""
        with self._state:
            while not self._state.wait_for(lambda: not self._under_way, _POLL_SEC):
                self._control.wait(0)

    def close(self) -> None:
        """A process that the agent left running gets no further call."""
        with self._state:
            self.stop = self.stop or LimitReached("finished")
        self.settle()

    def _admit(self, request: Request) -> Call:
        if not request.path.startswith(f"{self.prefix}/"):
            raise Refusal(404, "Use the address in OPENAI_BASE_URL or ANTHROPIC_BASE_URL.")
        path = request.path.removeprefix(self.prefix)
        call = admit(request, path, self._client.model, self._client.host.protocols)
        if earlier := call.body.get("previous_response_id"):
            self.settle()  # The agent sees a stream's end a moment before it is noted here.
            if not self.call_log.has_response(earlier):
                raise Refusal(400, "previous_response_id names no response of this attempt.")
        self.dropped_fields.update(call.dropped)
        return call

    def _answer_within_limits(self, call: Call, response: Response) -> None:
        try:
            with self._counted():
                self._answer(call, response)
        except (LimitReached, AttemptCapReached) as limit:
            with self._state:
                self.call_log.add_unanswered(call)
            if isinstance(limit, AttemptCapReached):
                raise LimitReached("max_attempt_cost") from limit
            raise

    @contextmanager
    def _counted(self) -> Iterator[None]:
        with self._state:
            if self.stop:
                raise self.stop
            if self._is_out_of_time():
                raise LimitReached("timeout")
            if not self._calls_left:
                raise LimitReached("max_steps")
            self._calls_left -= 1
            self._under_way += 1
        try:
            yield
        finally:
            with self._state:
                self._under_way -= 1
                self._state.notify_all()

    def _is_out_of_time(self) -> bool:
        left = self._control.seconds_left()
        return left is not None and left <= 0

    def _answer(self, call: Call, response: Response) -> None:
        sent = _reporting_usage(call)
        relay = Relay(response, streams=call.streams, wants_usage=sent.body == call.body)
        with self._state:
            reply = self._replay.recorded(call)
        if reply:
            self._note(call, reply)
            relay.send(reply.sent)
            return
        meter = _CallMeter(self._control)
        outcome = self._ask(sent, relay, meter)
        if outcome is None:
            with self._state:
                self.usage += meter.usage
                self._calls_left += 1
            return
        whole, rest = relay.whole()
        reply = RecordedReply(whole, outcome, meter.usage)
        with self._state:
            self._replay.record(call, reply)
        self._note(call, reply)
        relay.send(rest)

    def _note(self, call: Call, reply: RecordedReply) -> None:
        with self._state:
            self.calls += 1
            self.usage += reply.usage
            self._last_fault = None
            self.call_log.add(call, reply.response)

    def _ask(self, call: Call, relay: Relay, meter: "_CallMeter") -> dict[str, Any] | None:
        """The provider's response, or None after a fault that the agent has been told of."""
        request = ApiRequest(call.protocol, call.body, dict(call.headers))

        def try_once() -> dict[str, Any] | Fault:
            relay.restart()
            outcome = self._client.send_once(request, meter, relay.feed)
            if isinstance(outcome, Fault) and relay.has_begun:
                raise _StreamBroke(outcome)
            return outcome

        try:
            outcome = self._client.send(request, meter, try_once)
        except _StreamBroke as broke:
            outcome = broke.fault
        if not isinstance(outcome, Fault):
            return outcome
        if outcome.kind == "no_model" and call.protocol != self._client.host.protocols[0]:
            said = f"{outcome.message} (the server may not offer /v1{PATHS[call.protocol]})"
            outcome = replace(outcome, message=said)
        self._raise_if_run_must_stop(outcome, request)
        # The agent may get over it, by trying again or by shortening its conversation.
        self._last_fault = outcome, request
        if outcome.may_pass:
            relay.fail(call.protocol, 503, error_body(outcome.message, "overloaded_error"))
        else:
            relay.fail(call.protocol, outcome.status or 400, outcome.body)
        return None

    def _raise_if_run_must_stop(self, fault: Fault, request: ApiRequest) -> None:
        self._refusals += not fault.may_pass
        is_stuck = not self.calls and self._refusals == _REFUSALS_BEFORE_A_TEST
        if is_stuck or fault.kind in ("key", "credit"):
            error = self._client.error_for(fault, request, self._control)
            if isinstance(error, RunStopped):
                raise error


class _CallMeter:
    """The attempt's meter, which also adds up what one call was charged."""

    def __init__(self, control: AttemptControl) -> None:
        self.usage = TokenUsage()
        self.check = control.check
        self.wait = control.wait
        self.extend_deadline = control.extend_deadline
        self._control = control

    def charge(self, charge: Charge) -> None:
        self.usage += charge.usage
        self._control.charge(charge)


def _reporting_usage(call: Call) -> Call:
    """A Chat Completions stream tells its usage only if it is asked to."""
    if call.protocol != "chat" or not call.streams:
        return call
    return replace(call, body=call.body | {"stream_options": {"include_usage": True}})


class Replay:
    """Gives a resumed agent its recorded replies, for as long as it asks as it did before.

    The agent runs its commands again, which restores its files. That is unsound with a network.
    """

    def __init__(self, control: AttemptControl, *, is_sound: bool) -> None:
        self._control = control
        self._is_sound = is_sound
        self._entries = list(control.journal()) if is_sound else []
        self._step = 0

    def recorded(self, call: Call) -> RecordedReply | None:
        if self._step >= len(self._entries) or self._entries[self._step]["asked"] != _key(call):
            self._entries = []
            return None
        entry = self._entries[self._step]
        self._step += 1
        return RecordedReply(entry["sent"], entry["response"], TokenUsage(**entry["usage"]))

    def record(self, call: Call, reply: RecordedReply) -> None:
        if self._is_sound:
            entry = {**vars(reply), "usage": vars(reply.usage), "asked": _key(call)}
            self._control.record(self._step, entry)
            self._step += 1


def _key(call: Call) -> str:
    newest, tools = newest_messages(call), tool_names(call)
    # An agent's first request also describes the machine and the day.
    is_opening = bool(tools) and len(newest) == len(call.messages)
    told = "" if is_opening else _TIME_OR_ID.sub("", json.dumps(newest))
    return digest(call.protocol, call.streams, tools, len(call.messages), told)
