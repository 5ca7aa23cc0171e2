"""The formats in which an attempt is a trace of spans: OpenTelemetry's GenAI spans, and Langfuse.

A trace's spans and scores may stand in any order, and in different files.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from ksi.errors import InputError
from ksi.text.json_values import Json, parsed
from ksi.transcripts.messages import (
    call_block,
    cause_of,
    messages_in,
    read_messages,
    result_block,
)
from ksi.transcripts.records import LoggedAttempt, NamedScore, named_scores
from ksi.transcripts.transcript import Transcript

_EVALUATION = "gen_ai.evaluation."


@dataclass(frozen=True)
class _Call:
    """One call of a model or an agent: what it was sent, and its reply."""

    ids: tuple[object, ...]
    end: float
    transcript: Transcript


@dataclass
class Trace:
    """The calls, tools and scores of one trace.

    `scores` are listed by the id of the span or response that they are about, if any.
    """

    path: Path
    calls: list[_Call] = field(default_factory=list)
    tools: list[tuple[float, Json]] = field(default_factory=list)
    scores: dict[object, list[NamedScore]] = field(default_factory=lambda: defaultdict(list))
    whole: Transcript | None = None
    """The input and output of the trace itself."""
    lacks: str = ""
    """What to tell the user if the trace turns out to have no reply."""
    fault: str = ""
    """Why a part could not be read. Its score must then not fall on the other parts."""
    names_scores: bool = False

    def attempts(self) -> list[LoggedAttempt]:
        """One for the trace, or one for each of its calls that was scored apart."""
        if self.fault:
            raise InputError(self.fault)
        if self.names_scores and not self.scores:
            raise InputError("it gives only the ids of its scores; export the scores too")
        calls = sorted(self.calls, key=lambda call: call.end)
        scores, found = dict(self.scores), []
        for position, call in enumerate(calls, 1):
            if own := [score for each in filter(None, call.ids) for score in scores.pop(each, ())]:
                thread = [it for it in calls[:position] if _opening(it) == _opening(call)]
                found.append((self._joined(thread, call.end), own))
        if scores or not found:
            found.append((self._joined(calls), [it for each in scores.values() for it in each]))
        if not any(transcript.steps for transcript, _ in found):
            if self.lacks:
                raise InputError(self.lacks)
            return []
        if not all(_asked(transcript) for transcript, _ in found):
            raise InputError("it has a reply, but not the request")
        return [LoggedAttempt(each, scores=tuple(own)) for each, own in found if each.steps]

    def _joined(self, calls: list[_Call], end: float = math.inf) -> Transcript:
        """A call repeats the earlier ones of its conversation, so the longest stands for all."""
        threads: dict[object, Transcript] = {}
        for call in calls:
            held = threads.pop(_opening(call), call.transcript)
            threads[_opening(call)] = max(call.transcript, held, key=_length)
        whole = self.whole if end == math.inf else None
        apart = [it for it in threads.values() if not any(_wraps(it, o) for o in threads.values())]
        first, *later = apart or [whole or Transcript()]
        joined = replace(
            first, prompt=first.prompt or (whole or first).prompt, steps=[*first.steps]
        )
        for each in later:
            joined.add_user_message("\n\n".join(["(The prompt of another call)", *each.prompt]))
            joined.steps += each.steps
        last = whole if whole and whole.answer else calls[-1].transcript if calls else joined
        if last.answer and last.answer != joined.answer:
            joined.add_message(last.answer)
        self._add_tools(joined, end)
        return joined

    def _add_tools(self, transcript: Transcript, end: float) -> None:
        """Tools' own spans count only if the messages hold no tool's result."""
        runs = [step for when, step in sorted(self.tools, key=lambda it: it[0]) if when <= end]
        if runs and not any(step.get("tool_output") for step in transcript.steps):
            words = [step for step in transcript.steps if step["type"] != "tool_call"]
            transcript.steps = [*words[:-1], *runs, *words[-1:]]

    def add_call(self, ids: tuple[object, ...], end: float, messages: list[Any]) -> None:
        if (transcript := read_messages(messages)).prompt or transcript.steps:
            self.calls.append(_Call(ids, end, transcript))

    def add_tool(self, end: float, name: str, given: Any, output: Any, *, is_error: bool) -> None:
        call, result = call_block(None, name, given), result_block(None, output, is_error)
        said = [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        self.tools.append((end, read_messages(said).steps[0]))


def _asked(transcript: Transcript) -> list[str]:
    later = (step["text"] for step in transcript.steps if step["type"] == "user_message")
    return [*transcript.prompt, *later]


def _opening(call: _Call) -> tuple[str, ...]:
    return tuple(call.transcript.prompt or _asked(call.transcript)[:1])


def _wraps(outer: Transcript, inner: Transcript) -> bool:
    """Whether one only gives the user's latest words, and the reply, of a longer conversation."""
    return _length(outer) < _length(inner) and set(_asked(outer)) <= set(_asked(inner))


def _length(transcript: Transcript) -> tuple[int, int]:
    return len(transcript.steps), len(transcript.system)


class Traces:
    """Gathers the records of traces, by the trace's id."""

    def __init__(self) -> None:
        self.by_id: dict[str, Trace] = {}

    def add(self, record: Any, path: Path) -> bool:
        """Take in a record, or return False if it is of no such format."""
        if not isinstance(record, dict):
            return False
        try:
            if (spans := _spans(record)) is None:
                return self._add_langfuse(record, path)
            for span in spans:
                trace = self._trace(span.trace_id or span.id, path)
                try:
                    _add_span(trace, span)
                except (InputError, TypeError, ValueError) as error:
                    trace.fault = f"the span {span.id} cannot be read: {error}"
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"not a valid trace: {cause_of(error)}") from error
        return True

    def _trace(self, trace_id: object, path: Path) -> Trace:
        return self.by_id.setdefault(str(trace_id), Trace(path))

    def _add_langfuse(self, record: Json, path: Path) -> bool:
        """Langfuse spells its keys as `traceId` or as `trace_id`, depending on the export."""
        if isinstance(record.get("trace"), dict) and "observations" in record:
            record = record["trace"] | {"observations": record["observations"]}
        fields = {key.replace("_", "").lower(): it for key, it in record.items() if it is not None}
        if {"traceid", "type", "starttime"} <= fields.keys():
            _add_observation(self._trace(fields["traceid"], path), fields)
        elif {"traceid", "name", "source"} <= fields.keys():
            _add_score(self._trace(fields["traceid"], path), fields)
        elif _is_langfuse_trace(fields):
            trace = self._trace(fields["id"], path)
            _add_trace(trace, record, fields)
            for each in fields.get("observations", ()):
                if isinstance(each, dict):
                    self._add_langfuse({"traceId": fields["id"], "startTime": ""} | each, path)
        else:
            return False
        return True


# Langfuse


def _is_langfuse_trace(fields: Json) -> bool:
    is_marked = fields.keys() & {"observations", "htmlpath", "projectid", "bookmarked"}
    return "id" in fields and bool(is_marked) and not fields.keys() & {"messages", "score"}


def _exchange(fields: Json) -> list[Any]:
    asked = messages_in(parsed(fields.get("input")), "user")
    return asked + messages_in(parsed(fields.get("output")), "assistant")


def _add_trace(trace: Trace, record: Json, fields: Json) -> None:
    trace.whole, trace.lacks = read_messages(_exchange(fields)), "it has no output"
    scores = fields.get("scores", [])
    # The table of traces is exported with a list of values for each name.
    for name, values in (scores if isinstance(scores, dict) else record).items():
        if isinstance(values, list) and values and isinstance(values[0], int | float):
            trace.scores[None] += named_scores({name: sum(values) / len(values)})
    for score in scores if isinstance(scores, list) else ():
        if isinstance(score, dict):
            _add_score(trace, {key.replace("_", "").lower(): it for key, it in score.items()})
        else:
            trace.names_scores = True


def _add_score(trace: Trace, score: Json) -> None:
    """The number of a category is only its place in a list."""
    is_number = score.get("datatype") in (None, "NUMERIC", "BOOLEAN")
    value = score.get("value") if is_number else score.get("stringvalue") or score.get("value")
    named = NamedScore(score["name"], value, score.get("comment") or "")
    trace.scores[score.get("observationid")].append(named)


def _add_observation(trace: Trace, fields: Json) -> None:
    when = fields.get("endtime") or fields["starttime"]
    end = datetime.fromisoformat(when).timestamp() if when else 0.0
    if fields["type"] == "GENERATION":
        trace.add_call((fields.get("id"),), end, _exchange(fields))
    elif fields["type"] == "TOOL":
        output = fields.get("output", fields.get("statusmessage"))
        is_error = fields.get("level") == "ERROR"
        trace.add_tool(end, fields.get("name", ""), fields.get("input"), output, is_error=is_error)


# OpenTelemetry


@dataclass(frozen=True)
class _Span:
    """A span, one of its events, or a log record."""

    trace_id: object
    id: object
    end: float
    attributes: Json


def _spans(record: Json) -> Iterator[_Span] | None:
    """Takes OTLP's JSON, and the exports of Tempo, Jaeger and Python's console exporter."""
    if record.keys() & {"resourceSpans", "resourceLogs", "batches"}:
        return _otlp_spans(record)
    if {"traceID", "spans"} <= record.keys():
        return _jaeger_spans(record)
    if {"context", "attributes", "end_time"} <= record.keys():
        ids = record["context"]["trace_id"], record["context"]["span_id"]
        end = datetime.fromisoformat(record["end_time"]).timestamp()
        return (_Span(*ids, end, it["attributes"]) for it in (record, *record.get("events", ())))
    return None


def _otlp_spans(record: Json) -> Iterator[_Span]:
    def under(parents: list[Json], *keys: str) -> list[Json]:
        return [child for parent in parents for key in keys for child in parent.get(key) or ()]

    resources = under([record], "resourceSpans", "resourceLogs", "batches")
    scopes = under(resources, "scopeSpans", "scopeLogs", "instrumentationLibrarySpans")
    for span in under(scopes, "spans", "logRecords"):
        end = int(span.get("endTimeUnixNano") or span.get("timeUnixNano") or 0) / 1e9
        for each in (span, *span.get("events", ())):
            attributes = _otlp_value({"kvlistValue": {"values": each.get("attributes", ())}})
            yield _Span(span.get("traceId"), span.get("spanId"), end, attributes)


def _otlp_value(value: Json) -> Any:
    kind, held = next(iter(value.items()), (None, None))
    if kind == "kvlistValue" and held is not None:
        return {each["key"]: _otlp_value(each.get("value", {})) for each in held.get("values", ())}
    if kind == "arrayValue" and held is not None:
        return [_otlp_value(each) for each in held.get("values", ())]
    return held


def _jaeger_spans(record: Json) -> Iterator[_Span]:
    for span in record["spans"]:
        end = (span["startTime"] + span["duration"]) / 1e6
        for tags in (span.get("tags"), *(log["fields"] for log in span.get("logs") or ())):
            attributes = {tag["key"]: tag["value"] for tag in tags or ()}
            yield _Span(record["traceID"], span["spanID"], end, attributes)


def _add_span(trace: Trace, span: _Span) -> None:
    get = span.attributes.get
    if name := get(f"{_EVALUATION}name"):
        value = get(f"{_EVALUATION}score.value", get(f"{_EVALUATION}score.label"))
        score = NamedScore(name, value, get(f"{_EVALUATION}explanation") or "")
        trace.scores[get("gen_ai.response.id") or span.id].append(score)
        trace.lacks = trace.lacks or "it has an evaluation, but no span with messages"
    if get("gen_ai.operation.name") == "execute_tool":
        given, output = get("gen_ai.tool.call.arguments"), get("gen_ai.tool.call.result")
        failed = bool(get("error.type"))
        trace.add_tool(span.end, get("gen_ai.tool.name", ""), given, output, is_error=failed)
    elif messages := _span_messages(span.attributes):
        trace.add_call((span.id, get("gen_ai.response.id")), span.end, messages)
        trace.lacks = "its calls have no reply"
    elif get("gen_ai.request.model"):
        trace.lacks = trace.lacks or (
            "its spans have no gen_ai.input.messages and gen_ai.output.messages; "
            "turn on the capture of message content"
        )


def _span_messages(attributes: Json) -> list[Any]:
    def listed(name: str) -> list[Any]:
        value = attributes.get(f"gen_ai.{name}") or []
        return list(json.loads(value) if isinstance(value, str) else value)

    system = parsed(attributes.get("gen_ai.system_instructions"))
    messages = [*listed("input.messages"), *listed("output.messages")[:1]]
    messages = messages or _numbered(attributes, "gen_ai.prompt") + [
        {"role": "assistant"} | each for each in _numbered(attributes, "gen_ai.completion")[:1]
    ]
    return [{"role": "system", "parts": system}, *messages] if messages else []


def _numbered(attributes: Json, prefix: str) -> list[Json]:
    """OpenLLMetry writes a message's keys as `gen_ai.prompt.0.role` and so on."""
    items: dict[int, Json] = defaultdict(dict)
    for key, value in attributes.items():
        number, _, rest = key.removeprefix(f"{prefix}.").partition(".")
        if key.startswith(prefix) and number.isdecimal():
            items[int(number)][rest] = value
    return [it | {"tool_calls": _numbered(it, "tool_calls")} for _, it in sorted(items.items())]
