"""What every model behind an HTTP API shares: requests that adapt to what the host accepts."""

import logging
import re
import threading
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Set
from dataclasses import replace
from typing import Any, ClassVar

from ksi.llm.chat import ChatModel, ChatRequest, Reply, ToolsUnsupported, Turn, UserTurn
from ksi.llm.client import PATIENCE_SEC, Client
from ksi.llm.endpoint import ApiRequest
from ksi.llm.faults import Fault
from ksi.llm.hosts import ApiProtocol
from ksi.llm.model_facts import ModelLimits, find_limits
from ksi.llm.pricing import usage_of
from ksi.llm.thinking import ReplyRoom, prompt_tokens, room_for_reply
from ksi.protocols import Meter
from ksi.text import USUAL_CONTEXT_TOKENS, well_formed
from ksi.text.json_values import Json
from ksi.text.redaction import MASK

log = logging.getLogger(__name__)

_TRIES_FOR_A_USABLE_REPLY = 3
_SHORTEST_REPLY_LIMIT, _SHORTEST_USEFUL_REPLY = 16, 512
# A shorter key is a local server's dummy, which a right answer may hold by chance.
_SHORTEST_REAL_KEY = 20
_NO_TOOLS = re.compile(
    r"not support (tool|function)|(tools?|tool use|(tool|function) calling) .{0,12}not "
    r"(supported|enabled)|tools param requires|tool choice requires|roles must alternate"
    r"|endpoints found that support tool",
    re.IGNORECASE,
)
_NEEDS_RESPONSES = re.compile(r"(use|only supported in) /?v1/responses|chatCompletion operation")
_REPLY_LIMIT = re.compile(r"max_?(output_?|completion_?|new_)?tokens", re.IGNORECASE)
_TOO_LARGE = re.compile(r"too large|at most|maximum|range|less than|exceed|[<>]", re.IGNORECASE)
_NUMBER = re.compile(r"(?<![\w-])(?:\d{4,7}|\d{1,3},\d{3})(?![\w-])")
_COUNTS_THE_REPLY = re.compile(r"max_(\w+_)?tokens|(in|for) the (completion|output)|output tokens")
_NO_STREAM = r"verified to stream|stream(ing)?\W{0,3} (is )?(not |un)supported|not support stream"

_STRUCTURE = {"$defs", "$ref", "anyOf", "const", "enum", "items", "properties", "type"}
_NOISE = {"additionalProperties", "default", "description", "discriminator", "required", "title"}
# llama.cpp refuses to build a grammar that repeats a rule this often.
_TOO_MANY_REPEATS = 2000


class HostedModel(ChatModel):
    """A model behind an HTTP API. A subclass translates to and from one protocol's JSON.

    `on_responses` is the same model through Responses, which takes over if the host asks for that.
    """

    protocol: ClassVar[ApiProtocol]
    optional: ClassVar[Mapping[str, str]]
    """The features that a request can go without, each with a pattern for its refusal."""

    def __init__(
        self,
        client: Client,
        *,
        find_sibling: Callable[[str], ChatModel],
        reasoning_effort: str = "",
        context_tokens: int | None = None,
        max_output_tokens: int | None = None,
        on_responses: "HostedModel | None" = None,
    ) -> None:
        self.client = client
        self.name = client.name
        self.model = client.model
        self.reasoning_effort = reasoning_effort
        self._find_sibling = find_sibling
        self._stated_context = context_tokens
        self._room = ReplyRoom(self.model, reasoning_effort, max_output_tokens)
        self._limits: ModelLimits | None = None
        self._tokens_per_minute = 0
        self._on_responses = on_responses
        self._successor: HostedModel | None = None
        self._lock = threading.Lock()
        self._refused = set(client.host.without)
        self._refused_schemas: set[str] = set()

    @abstractmethod
    def _body(self, request: ChatRequest, without: Set[str]) -> Json: ...

    @abstractmethod
    def _reply(self, response: Json, request: ChatRequest, without: Set[str]) -> Reply:
        """Read a response. One of the wrong shape may raise what indexing it raises."""

    @property
    def context_tokens(self) -> int:
        return self._stated_context or self._known_limits().context or USUAL_CONTEXT_TOKENS

    @context_tokens.setter
    def context_tokens(self, tokens: int) -> None:
        self._stated_context = tokens

    @property
    def window_note(self) -> str:  # type: ignore[override]
        if self._stated_context:
            return "as stated"
        if not self._known_limits().context:
            return "assumed; state it with --context-tokens or --knowledge-context-tokens"
        return self.client.host.window_remedy

    def look_up(self) -> None:
        self._known_limits()

    def sibling(self, name: str) -> ChatModel:
        return self if name in (self.name, self.model) else self._find_sibling(name)

    def chat(self, request: ChatRequest, meter: Meter) -> Reply:
        meter.check()
        return self._room.ask(request, self._fitted, lambda sized: self._usable(sized, meter))

    def _usable(self, request: ChatRequest, meter: Meter) -> Reply:
        for _ in range(_TRIES_FOR_A_USABLE_REPLY):
            reply = self._ask(request, meter)
            if reply.stop != "end" or reply.tool_calls or reply.text.strip():
                break
            if request.seed is not None:  # The same seed would bring the same reply.
                request = replace(request, seed=request.seed + 1)
        return reply

    def _ask(self, request: ChatRequest, meter: Meter) -> Reply:
        """Send the request, and again in another form for as long as a refusal suggests one."""
        without = self._known_refusals(request)
        while self._successor is None:
            request = self._fitted(request)
            sent = self._api_request(request, without)
            outcome = self._send(sent, request, without, meter)
            if isinstance(outcome, Reply):
                self._remember_refusals(request, without)
                return outcome
            if outcome.kind == "bad_tool_call":
                return Reply()
            if self._on_responses and _NEEDS_RESPONSES.search(outcome.message):
                self._on_responses._limits = self._limits
                self._successor = self._on_responses
                continue
            if request.tools and _NO_TOOLS.search(outcome.message):
                self.supports_tools = False
                raise ToolsUnsupported(f"{self.name} takes no tools. {outcome}")
            if (smaller := self._with_less_room(outcome, request)) != request:
                request = smaller
                continue
            feature = self._refused_feature(outcome, request, without)
            if not feature:
                raise self.client.error_for(outcome, sent, meter)
            without.add(feature)
        return self._successor._ask(request, meter)

    def _api_request(self, request: ChatRequest, without: Set[str]) -> ApiRequest:
        body = self._body(request, without) | ({} if "stream" in without else {"stream": True})
        return ApiRequest(self.protocol, body, silence_sec=request.timeout_sec)

    def _send(
        self, sent: ApiRequest, request: ChatRequest, without: Set[str], meter: Meter
    ) -> Reply | Fault:
        def try_once() -> Reply | Fault:
            response = self.client.send_once(sent, meter)
            if not isinstance(response, Fault):
                return self._read(response, request, without)
            self._learn_limits(response, request.max_output_tokens)
            # Once the window is set within the rate, such a request is simply too long.
            rate = response.tokens_per_minute
            is_too_long = response.kind == "over_rate" and self.context_tokens <= rate
            can_shrink = response.may_pass and self._fitted(request) != request
            return replace(response, kind="overflow") if is_too_long or can_shrink else response

        return self.client.send(sent, meter, try_once)

    def _read(self, response: Json, request: ChatRequest, without: Set[str]) -> Reply | Fault:
        try:
            reply = self._reply(response, request, without)
            text = well_formed(reply.text)
        except (AttributeError, LookupError, TypeError):
            return Fault.malformed()
        if len(key := self.client.endpoint.key.value) >= _SHORTEST_REAL_KEY:
            text = text.replace(key, MASK)
        if reply.stop != "end":
            # A call that was cut off can still parse, and must not be run.
            reply = replace(reply, tool_calls=(), opaque=None)
        return replace(reply, text=text, usage=usage_of(self.protocol, response.get("usage")))

    def _with_less_room(self, fault: Fault, request: ChatRequest) -> ChatRequest:
        """Some hosts count the reply's limit toward the window, and our count is an estimate."""
        fitted, half = self._fitted(request), request.max_output_tokens // 2
        blames_reply = fault.kind == "overflow" and _COUNTS_THE_REPLY.search(fault.message)
        if 0 < fault.window < prompt_tokens(request) and not blames_reply:
            return request  # The prompt alone is too long.
        if fitted == request and blames_reply and half >= _SHORTEST_USEFUL_REPLY:
            return replace(request, max_output_tokens=half)
        return fitted

    def _refused_feature(self, fault: Fault, request: ChatRequest, without: Set[str]) -> str | None:
        if fault.kind != "refused":
            return None
        sent = self._api_request(request, without)
        for feature, refusal in {**self.optional, "stream": _NO_STREAM}.items():
            named = re.search(refusal, fault.message, re.IGNORECASE)
            if named and self._api_request(request, without | {feature}) != sent:
                return feature
        # Of all that we send, a schema is most often what a host refuses without saying so.
        has_schema = request.json_schema and "schema" not in without
        return "schema" if has_schema and fault.status in (400, 422) else None

    def _learn_limits(self, fault: Fault, asked: int) -> None:
        """A refusal may name the window, the account's rate, or the longest reply."""
        if fault.window:
            self._take_window(fault.window)
        elif fault.may_pass and fault.tokens_per_minute not in (0, self._tokens_per_minute):
            self._tokens_per_minute = fault.tokens_per_minute
        elif _asks_too_much_at_once(fault) and asked // 2 >= _SHORTEST_USEFUL_REPLY:
            self._limits = replace(self._known_limits(), output=asked // 2)
        elif (
            fault.kind == "refused"
            and _REPLY_LIMIT.search(fault.message)
            and _TOO_LARGE.search(fault.message)
        ):
            written = _NUMBER.findall(fault.message.replace(self.model, ""))
            numbers = (int(number.replace(",", "")) for number in written)
            if allowed := max((number for number in numbers if number < asked), default=0):
                self._limits = replace(self._known_limits(), output=allowed)

    def _take_window(self, window: int) -> None:
        limits = self._known_limits()
        if not limits.context or window < limits.context:
            log.warning("%s has a window of %d tokens, by its refusal", self.name, window)
            self._limits = replace(limits, context=window)
        self._stated_context = self._stated_context and min(self._stated_context, window)

    def _known_refusals(self, request: ChatRequest) -> set[str]:
        refused = self._refused | self._known_limits().refused
        if request.json_schema and schema_name(request.json_schema) in self._refused_schemas:
            refused.add("schema")
        return refused

    def _remember_refusals(self, request: ChatRequest, without: set[str]) -> None:
        """Called once going without has worked, so that a misread refusal changes nothing."""
        if learned := without - self._known_refusals(request):
            log.info("%s: going without %s", self.name, ", ".join(sorted(learned)))
        # These two faults lie in one schema or one conversation, not in the model.
        self._refused.update(without - {"schema", "old_reasoning"})
        if request.json_schema and "schema" in without:
            self._refused_schemas.add(schema_name(request.json_schema))

    def _known_limits(self) -> ModelLimits:
        with self._lock:
            if self._limits is None:
                self._limits = find_limits(self.client)
                self._warn_about_the_window(self._limits.context)
            return self._limits

    def _warn_about_the_window(self, found: int) -> None:
        stated = self._stated_context
        if not found and not stated:
            log.warning(
                "%s does not tell its context window, so %d tokens are assumed. "
                "Set it with --context-tokens, or for a knowledge model with "
                "--knowledge-context-tokens.",
                self.name,
                USUAL_CONTEXT_TOKENS,
            )
        elif found and stated and stated > found:
            log.warning(
                "%s has a window of %d tokens, less than the %d that you gave. A longer prompt "
                "is refused, or cut without notice.",
                self.name,
                found,
                stated,
            )

    def _fitted(self, request: ChatRequest) -> ChatRequest:
        window = min(self.context_tokens, self._tokens_per_minute or self.context_tokens)
        room = room_for_reply(request, window)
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


def _asks_too_much_at_once(fault: Fault) -> bool:
    """Azure tells a request that can never fit its rate to come back in a day."""
    is_endless = (fault.retry_after or 0) > 2 * PATIENCE_SEC
    return fault.kind == "crowded" and is_endless and "token rate limit" in fault.message


def non_blank(text: str) -> str:
    """The APIs refuse blank content."""
    return text if text and not text.isspace() else "(empty)"


def schema_name(json_schema: Json) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", json_schema.get("name") or "reply")[:64]


def strict_schema(schema: Json, enforced: Collection[str] = ()) -> Json:
    """Close every object and require all of its fields.

    Limits other than the `enforced` ones move into the description, where the model reads them.
    """

    def adapt(node: Json) -> Json:
        if "$ref" in node:
            return {key: node[key] for key in ("$ref", "$defs") if key in node}
        if "oneOf" in node:
            node["anyOf"] = node.pop("oneOf")
        strict = {key: node[key] for key in node if key in _STRUCTURE or key in enforced}
        limits = [f"{key}: {node[key]}" for key in node if key not in strict and key not in _NOISE]
        notes = [node.get("description", ""), f"({', '.join(limits)})" if limits else ""]
        if any(notes):
            strict["description"] = " ".join(notes).strip()
        if "properties" in node:
            strict |= {"required": list(node["properties"]), "additionalProperties": False}
        return strict

    return _rewrite(schema, adapt)


def grammar_schema(schema: Json) -> Json:
    """Keep every limit that a local server can compile: they stop a small model from rambling."""

    def adapt(node: Json) -> Json:
        for key in ("maxLength", "maxItems"):
            if node.get(key, 0) >= _TOO_MANY_REPEATS:
                del node[key]
        return node

    return _rewrite(schema, adapt)


def _rewrite(schema: Any, adapt: Callable[[Json], Json]) -> Json:
    node = dict(schema) if isinstance(schema, dict) else {}
    for key in ("$defs", "properties"):
        if key in node:
            node[key] = {name: _rewrite(child, adapt) for name, child in node[key].items()}
    for key in ("anyOf", "oneOf"):
        if key in node:
            node[key] = [_rewrite(child, adapt) for child in node[key]]
    if "items" in node:
        node["items"] = _rewrite(node["items"], adapt)
    return adapt(node)
