"""Rebuilds an agent's main conversation from its calls, keeping only what each call adds."""

import json
from dataclasses import dataclass, field
from itertools import takewhile

from ksi.errors import InputError
from ksi.llm.proxy.policy import Call
from ksi.text import digest
from ksi.text.json_values import Json, objects
from ksi.transcripts.messages import read_messages
from ksi.transcripts.transcript import Transcript

_QUOTED_CHARS = 200


@dataclass
class _Thread:
    """Calls that have the same opening."""

    opening: str
    tools: list[str]
    numbers: list[int] = field(default_factory=list)
    messages: list[Json] = field(default_factory=list)
    answered: set[str] = field(default_factory=set)
    """The ids of the tool results that followed the model's last turn in the latest request."""
    told: int = 0
    """How many other parts followed it."""
    position: int = 0
    """How many messages came before those."""

    def add_request(self, call: Call) -> None:
        newest = newest_messages(call)
        position = len(call.messages) - len(newest)
        parts = [part for message in newest for part in _parts_of(message)]
        results = {name: part for part in parts if (name := _answers(part))}
        told = [part for part in parts if not _answers(part)]
        # An agent that throws a reply away sends the same messages again, and perhaps more.
        is_again = position == self.position and not call.body.get("previous_response_id")
        known = self.answered if is_again else set()
        self.messages += [part for name, part in results.items() if name not in known]
        # The opening is no step. It holds the task and the lessons, which are known already.
        if self.numbers or position:
            self.messages += told[self.told if is_again else 0 :]
        self.answered, self.told, self.position = set(results), len(told), position


class CallLog:
    """The calls of one start of an agent, which was given `prompt`.

    An agent also makes calls for titles, summaries and sub-agents. The main conversation is the
    one that opens with the prompt. After a compaction it goes on under another opening.
    """

    def __init__(self, prompt: str) -> None:
        self.calls = 0
        self._quotation = _flattened(prompt)[:_QUOTED_CHARS]
        self._threads: dict[str, _Thread] = {}
        self._thread_of_response: dict[object, _Thread] = {}

    def add(self, call: Call, response: Json) -> None:
        thread = self._thread_for(call)
        thread.add_request(call)
        thread.messages += _written(response)
        thread.numbers.append(self.calls)
        if isinstance(response.get("id"), str):
            self._thread_of_response[response["id"]] = thread
        self.calls += 1

    def add_unanswered(self, call: Call) -> None:
        """A request that a limit stopped still tells what the last commands printed."""
        self._thread_for(call).add_request(call)

    def has_response(self, response_id: object) -> bool:
        return isinstance(response_id, str) and response_id in self._thread_of_response

    def opening_holds(self, text: str) -> bool:
        """Whether the main conversation's first request holds this text, however it is wrapped."""
        return any(_flattened(text) in thread.opening for thread in self._main()[:1])

    @property
    def main_calls(self) -> int:
        return sum(len(thread.numbers) for thread in self._main())

    def transcript(self) -> Transcript:
        return _read([message for thread in self._main() for message in thread.messages])

    def _thread_for(self, call: Call) -> _Thread:
        if continued := self._thread_of_response.get(call.body.get("previous_response_id")):
            return continued
        opening = _read(list(takewhile(lambda it: not _is_models(it), call.messages)))
        tools = tool_names(call)
        system = [_system_of(call), *opening.system]
        # A system prompt may change from call to call, so it counts only where there are no tools.
        key = digest(opening.prompt[:1], bool(tools) or system)
        if key not in self._threads:
            self._threads[key] = _Thread(_flattened(" ".join([*system, *opening.prompt])), tools)
        return self._threads[key]

    def _main(self) -> list[_Thread]:
        def rank(thread: _Thread) -> tuple[bool, bool, int]:
            return self._quotation in thread.opening, bool(thread.tools), len(thread.numbers)

        threads = [thread for thread in self._threads.values() if thread.numbers]
        main = sorted(threads, key=rank, reverse=True)[:1]
        for thread in threads:
            goes_on = thread.numbers[0] > main[-1].numbers[-1]
            if goes_on and main[0].tools and set(thread.tools) >= set(main[0].tools):
                main.append(thread)
        return main


def newest_messages(call: Call) -> list[Json]:
    """What the model is told after its last turn."""
    return list(takewhile(lambda it: not _is_models(it), reversed(call.messages)))[::-1]


def tool_names(call: Call) -> list[str]:
    return [json.dumps((it.get("function") or it).get("name")) for it in call.tools]


def _is_models(message: Json) -> bool:
    kind = str(message.get("type"))
    return message.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call")


def _parts_of(message: Json) -> list[Json]:
    """Anthropic's format puts several tool results, and text, into one message."""
    content = message.get("content")
    if message.get("role") != "user" or not isinstance(content, list):
        return [message]
    return [{"role": "user", "content": [block]} for block in content]


def _answers(part: Json) -> str:
    """The id of the tool call whose result this is, if it is one."""
    in_block = (block.get("tool_use_id") for block in objects(part.get("content")))
    return str(part.get("tool_call_id") or part.get("call_id") or next(in_block, None) or "")


def _written(response: Json) -> list[Json]:
    """Only the model's part: a response may repeat the request's instructions and tools."""
    if "choices" in response:
        return [{"role": "assistant", **choice["message"]} for choice in response["choices"][:1]]
    return response.get("output") or [{"role": "assistant", "content": response.get("content")}]


def _system_of(call: Call) -> str:
    given = call.body.get("system") or call.body.get("instructions")
    return " ".join(_read([{"role": "system", "content": given}]).system)


def _read(messages: list[Json]) -> Transcript:
    """A provider may accept a message that the reader does not know. It is left out."""
    try:
        return read_messages(messages)
    except InputError:
        return read_messages([each for each in messages if _is_readable(each)])


def _is_readable(message: Json) -> bool:
    try:
        read_messages([message])
    except InputError:
        return False
    return True


def _flattened(text: str) -> str:
    return " ".join(text.split())
