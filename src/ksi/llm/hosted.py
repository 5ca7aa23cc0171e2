"""What every model behind an HTTP API shares: one loop that sends, charges and tries again."""

import logging
import re
import threading
from abc import abstractmethod
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ksi.errors import ModelError
from ksi.llm.chat import ChatModel, ChatRequest, Reply, ToolsUnsupported, Turn, UserTurn
from ksi.llm.endpoint import Endpoint, Json, count
from ksi.llm.estimates import estimated_usage, prompt_tokens
from ksi.llm.faults import Fault
from ksi.llm.retry import Limiter, RetryState
from ksi.llm.schemas import schema_name
from ksi.llm.settings import key_variable
from ksi.protocols import Meter
from ksi.text import well_formed
from ksi.tokens import Charge, TokenUsage

log = logging.getLogger(__name__)

_TRIES_FOR_A_USABLE_REPLY = 6
_SHORTEST_REPLY_LIMIT = 16
_PROBE = ChatRequest("", [UserTurn("Say OK.")], max_output_tokens=_SHORTEST_REPLY_LIMIT)
_PROBE_TIMEOUT_SEC = 30.0
_NO_TOOLS = re.compile(
    r"not support (tool|function)|(tools?|tool use|(tool|function) calling) .{0,12}not supported"
    r"|tools param requires|tool choice requires|endpoints found that support tool",
    re.IGNORECASE,
)
_REPLY_LIMIT = re.compile(r"max_(output_|completion_)?tokens")


@dataclass(frozen=True)
class Limits:
    """A model's context window and its longest reply, in tokens. 0 means unknown."""

    context: int
    output: int = 0


class HostedModel(ChatModel):
    """A model behind an HTTP API. A subclass translates to and from one API's JSON."""

    provider: ClassVar[str]
    path: ClassVar[str]
    request_timeout_sec: ClassVar[float] = 900.0
    optional: ClassVar[Mapping[str, str]]
    """The features that a request can go without, each with a pattern for its refusal."""

    def __init__(
        self,
        model: str,
        endpoint: Endpoint,
        *,
        find_sibling: Callable[[str], ChatModel],
        reasoning_effort: str = "",
        context_tokens: int | None = None,
    ) -> None:
        self.name = f"{self.provider}/{model}"
        self.model = model
        self.endpoint = endpoint
        self.reasoning_effort = reasoning_effort
        self._find_sibling = find_sibling
        self._stated_context = context_tokens
        self._limiter = Limiter()
        self._limits: Limits | None = None
        self._lock = threading.Lock()
        self._refused: set[str] = set()
        self._refused_schemas: set[str] = set()

    @abstractmethod
    def _find_limits(self) -> Limits: ...

    @abstractmethod
    def _body(self, request: ChatRequest, without: Set[str]) -> Json: ...

    @abstractmethod
    def _usage(self, reported: Any) -> TokenUsage: ...

    @abstractmethod
    def _reply(self, response: Json, without: Set[str]) -> Reply:
        """Read a response. One of the wrong shape may raise what indexing it raises."""

    @property
    def context_tokens(self) -> int:
        return self._stated_context or self._known_limits().context

    @context_tokens.setter
    def context_tokens(self, tokens: int) -> None:
        self._stated_context = tokens

    def sibling(self, name: str) -> ChatModel:
        return self if name in (self.name, self.model) else self._find_sibling(name)

    def chat(self, request: ChatRequest, meter: Meter) -> Reply:
        meter.check()
        request = self._fitted(request)
        retries = RetryState(self.name, self._limiter, meter, request.timeout_sec)
        without = self._known_refusals(request)
        tries = 0
        while True:
            timeout = min(retries.take_turn(), self.request_timeout_sec)
            outcome = self._exchange(request, without, meter, timeout)
            if isinstance(outcome, Fault):
                request = self._recover(outcome, request, without, retries)
                if retries.suspects_the_request(outcome):
                    self._probe(without, meter)
                continue
            tries += 1
            is_last_try = tries == _TRIES_FOR_A_USABLE_REPLY
            if outcome is None:
                retries.bear_malformed()
                if is_last_try:
                    raise ModelError(f"{self.name} sent {tries} responses that held no reply")
                continue
            self._limiter.replied()
            self._remember_refusals(request, without)
            if is_last_try or not _is_blank(outcome):
                return outcome

    def _exchange(
        self, request: ChatRequest, without: Set[str], meter: Meter, timeout: float
    ) -> Reply | Fault | None:
        """Send one request and charge for it. None stands for a response of the wrong shape."""
        response = self.endpoint.send("post", self.path, self._body(request, without), timeout)
        if isinstance(response, Fault):
            return response
        usage = self._usage(response.get("usage"))
        if usage.total:
            meter.charge(Charge(usage, self.name))
        if response.get("error"):
            return Fault.from_response(200, response, {})
        written = [response.get(key) for key in ("choices", "content", "output")]
        if not usage.total and any(written):
            usage = estimated_usage(request, written)
            meter.charge(Charge(usage, self.name, estimated=True))
        try:
            reply = self._reply(response, without)
        except (AttributeError, LookupError, TypeError):
            return None
        if reply.stop != "end":
            # A call that was cut off can still parse, and must not be run.
            reply = replace(reply, tool_calls=(), opaque=None)
        return replace(reply, text=well_formed(reply.text), usage=usage)

    def _probe(self, without: Set[str], meter: Meter) -> None:
        """Without this, a phase's last request could pass for an outage on every resume."""
        meter.check()
        if isinstance(self._exchange(_PROBE, without, meter, _PROBE_TIMEOUT_SEC), Reply):
            self._limiter.replied()

    def _recover(
        self, fault: Fault, request: ChatRequest, without: set[str], retries: RetryState
    ) -> ChatRequest:
        """Return the request to send next, perhaps adding to `without`, or raise."""
        if request.tools and _NO_TOOLS.search(fault.message):
            self.supports_tools = False
            raise ToolsUnsupported(f"{self.name} takes no tools. {fault}")
        error = fault.as_error(self.name, key_variable(self.provider))
        if error is None:
            retries.back_off(fault)
            return request
        if type(error) is not ModelError:
            raise error
        body = self._body(request, without)
        for feature, refusal in self.optional.items():
            named = re.search(refusal, fault.message, re.IGNORECASE)
            if named and self._body(request, without | {feature}) != body:
                without.add(feature)
                return request
        if allowed := self._allowed_output(fault, request.max_output_tokens):
            self._limits = replace(self._known_limits(), output=allowed)
            return replace(request, max_output_tokens=allowed)
        raise error

    def _allowed_output(self, fault: Fault, asked: int) -> int:
        """The limit that a refusal of the reply's length names, or 0."""
        if not _REPLY_LIMIT.search(fault.message):
            return 0
        numbers = map(int, re.findall(r"\b\d{4,7}\b", fault.message.replace(self.model, "")))
        return max((number for number in numbers if number < asked), default=0)

    def _known_refusals(self, request: ChatRequest) -> set[str]:
        if request.json_schema and schema_name(request.json_schema) in self._refused_schemas:
            return self._refused | {"schema"}
        return set(self._refused)

    def _remember_refusals(self, request: ChatRequest, without: set[str]) -> None:
        """Called once going without has worked, so that a misread refusal changes nothing."""
        if without - self._known_refusals(request):
            log.info("%s: going without %s", self.name, ", ".join(sorted(without)))
        # These two faults lie in one schema or one conversation, not in the model.
        self._refused.update(without - {"schema", "old_reasoning"})
        if request.json_schema and "schema" in without:
            self._refused_schemas.add(schema_name(request.json_schema))

    def _known_limits(self) -> Limits:
        with self._lock:
            if self._limits is None:
                self._limits = self._find_limits()
            return self._limits

    def _fitted(self, request: ChatRequest) -> ChatRequest:
        # The prompt's size is an overestimate, so some room is always asked for.
        room = max(self.context_tokens - prompt_tokens(request), self.context_tokens // 8)
        limit = min(request.max_output_tokens, room, self._known_limits().output or room)
        return replace(request, max_output_tokens=max(limit, _SHORTEST_REPLY_LIMIT))

    def _keep(self, reply: Reply, **kept: Any) -> Reply:
        """Attach what the provider wants back with this reply."""
        return replace(reply, opaque={"of": self._fingerprint(reply), **kept})

    def _kept(self, turn: Turn) -> Json:
        """What `_keep` attached, unless the turn was edited since or is another model's."""
        if isinstance(turn, UserTurn) or not isinstance(turn.opaque, dict):
            return {}
        return turn.opaque if turn.opaque.get("of") == self._fingerprint(turn) else {}

    def _fingerprint(self, reply: Reply) -> list[Any]:
        return [self.name, len(reply.text), *(len(call.arguments) for call in reply.tool_calls)]


def filled(text: str) -> str:
    """The APIs refuse blank content."""
    return text if text and not text.isspace() else "(empty)"


def usage_with_cache_inside(reported: Any, input_key: str, output_key: str) -> TokenUsage:
    """Split an input count that includes cached tokens, as both OpenAI APIs report it."""
    read = count(reported, f"{input_key}_details", "cached_tokens")
    written = count(reported, f"{input_key}_details", "cache_write_tokens")
    fresh = max(count(reported, input_key) - read - written, 0)
    return TokenUsage(fresh, count(reported, output_key), written, read)


def _is_blank(reply: Reply) -> bool:
    return reply.stop == "end" and not reply.tool_calls and not reply.text.strip()
