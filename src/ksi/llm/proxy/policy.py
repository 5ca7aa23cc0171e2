"""What a sandbox may ask of the provider. The host decides the model, the paths and the tools."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ksi.llm.endpoint import PATHS
from ksi.llm.hosts import ApiProtocol
from ksi.llm.proxy.server import MAX_REQUEST_BYTES, Request
from ksi.text.json_values import Json, objects, value_at

# Any other field is left out: providers have fields that choose other models or dearer service.
_COMMON_FIELDS = "metadata stream temperature tool_choice tools top_k top_p"
_OPENAI_FIELDS = (
    "parallel_tool_calls prompt_cache_key prompt_cache_retention reasoning safety_identifier "
    "store stream_options top_logprobs user"
)
_FIELDS = {
    protocol: frozenset(f"{_COMMON_FIELDS} {names}".split())
    for protocol, names in {
        "messages": "cache_control compaction context_management max_tokens messages "
        "output_config output_format prefill stop_sequences system thinking",
        "responses": f"{_OPENAI_FIELDS} client_metadata context_management include input "
        "instructions max_output_tokens previous_response_id text truncation",
        "chat": f"{_OPENAI_FIELDS} cache_control chat_template_kwargs frequency_penalty "
        "function_call functions logit_bias logprobs max_completion_tokens max_tokens messages "
        "min_p presence_penalty reasoning_effort repetition_penalty response_format seed stop "
        "thinking verbosity",
    }.items()
}
# Leaving these out would change what the agent asked for, so they are refused.
_HOSTED_FIELDS = (
    *("background", "container", "conversation", "mcp_servers"),
    *("plugins", "prompt", "web_search_options"),
)
_HEADERS = re.compile(r"anthropic-(beta|version)|openai-beta|session[-_]id|x-openai-internal-.*")
_AGENT_RUN_TOOL = re.compile(
    r"function|custom|namespace|local_shell|apply_patch|(bash|text_editor|memory|computer)_\d+"
)
_ADDRESS_KEYS = frozenset(["url", "image_url", "file_url", "audio_url", "video_url", "file_id"])


class Refusal(Exception):
    """A request that is not sent. The agent gets the message, with this HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Call:
    """A request as the provider will get it. `dropped` names the fields that were left out."""

    protocol: ApiProtocol
    body: Json
    headers: Mapping[str, str]
    dropped: tuple[str, ...] = ()

    @property
    def streams(self) -> bool:
        return bool(self.body.get("stream"))

    @property
    def messages(self) -> list[Json]:
        given = self.body.get("input" if self.protocol == "responses" else "messages") or []
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    @property
    def tools(self) -> list[Json]:
        """The declared tools, also those inside a message or inside another tool."""
        return [*_tools_in(self.body), *(it for each in self.messages for it in _tools_in(each))]


def admit(request: Request, path: str, model: str, protocols: Collection[ApiProtocol]) -> Call:
    """The call to make for a request to `path`, always to `model`. Raises `Refusal`."""
    served = {f"/v1{PATHS[protocol]}": protocol for protocol in protocols}
    if request.method != "POST" or path not in served:
        raise Refusal(404, f"This run's model takes only POST {', '.join(served)}.")
    if request.body is None:
        raise Refusal(413, f"Request too large: the limit is {MAX_REQUEST_BYTES:,} bytes.")
    try:
        asked = json.loads(request.body)
        call = _reduced(served[path], asked, request.headers, model)
        _refuse_hosted_work(asked, call)
    except (AttributeError, TypeError, ValueError, RecursionError) as error:
        raise Refusal(400, f"The body is not a JSON request of {path}.") from error
    return call


def _reduced(protocol: ApiProtocol, asked: Json, headers: Mapping[str, str], model: str) -> Call:
    allowed = _FIELDS[protocol]
    return Call(
        protocol,
        {name: value for name, value in asked.items() if name in allowed} | {"model": model},
        {name: value for name, value in headers.items() if _HEADERS.fullmatch(name)},
        tuple(sorted(asked.keys() - allowed - {"model", "n"})),
    )


def _refuse_hosted_work(asked: Json, call: Call) -> None:
    """What the provider runs or fetches would get round the sandbox, and its cost round the cap."""
    if asked.get("n") not in (None, 1):
        raise Refusal(400, "A call gets one reply: leave out n.")
    hosted = [name for name in _HOSTED_FIELDS if asked.get(name) not in (None, False, [])]
    hosted += [str(tool.get("type")) for tool in call.tools if not _is_run_by_agent(tool)]
    if hosted:
        raise Refusal(400, f"KSI refuses hosted tools and services: {hosted[0]:.80}.")
    if key := next(_addresses_in(call.messages), None):
        raise Refusal(400, f"KSI lets the provider fetch nothing: send the data, not its {key}.")


def _tools_in(holder: Json) -> Iterator[Json]:
    added = (value_at(block, "tool", "definition") for block in objects(holder.get("content")))
    for tool in (*(holder.get("tools") or ()), *filter(None, added)):
        yield tool
        yield from _tools_in(tool)


def _is_run_by_agent(tool: Json) -> bool:
    kind = tool.get("type") or "custom"
    if kind == "shell":
        return (tool.get("environment") or {}).get("type") in (None, "local")
    if kind == "tool_search":
        return tool.get("execution") == "client"
    return bool(_AGENT_RUN_TOOL.fullmatch(kind))


def _addresses_in(value: Any) -> Iterator[str]:
    """The keys that point to something outside the request. A tool's arguments are only data."""
    for block in value if isinstance(value, list) else [value]:
        for key, inner in block.items() if isinstance(block, dict) else ():
            if isinstance(inner, str):
                is_address = key in _ADDRESS_KEYS or (key == "file_data" and "://" in inner[:20])
                if is_address and not inner.startswith("data:"):
                    yield key
            elif key not in ("input", "arguments", "tools", "tool_calls"):
                yield from _addresses_in(inner)
