"""The chat interface over llama.cpp, which runs in a child process.

In ours it would take over SIGINT and SIGTERM, could not be stopped in the middle of a prompt,
and would end the whole run when it aborts on a damaged file.
"""

import json
import os
import re
import select
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

from ksi.config.machine import usable_cores
from ksi.errors import (
    ContextOverflow,
    MissingExtraError,
    ModelError,
    ProviderConfigError,
    ProviderUnavailable,
)
from ksi.llm.chat import CallTimeout, ChatModel, ChatRequest, Reply, Unmetered
from ksi.llm.embedded.weights import Weights
from ksi.llm.settings import split_model
from ksi.llm.thinking import ReplyRoom, split_thinking
from ksi.protocols import Meter
from ksi.text import well_formed
from ksi.tokens import Charge, TokenUsage

DEFAULT_CONTEXT_TOKENS = 8192
_SMOLLM3_CONTEXT_TOKENS = 16_384
_PACKAGES = ("xllamacpp", "gguf", "huggingface_hub", "numpy")
_SCHEMA_REFUSAL = re.compile(r"failed to compile JSON schema.*")
_CONTROL_TOKEN = re.compile(r"<(?=\|\w+\|>)")
# The spacing that models know best, and no way to spend a reply on blank lines.
# A keyword that cannot be enforced, such as uniqueItems, is passed over.
_JSON_LAYOUT = {
    "lenient": True,
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
}
# One call uses every core, so all models share one turn.
_CORES = threading.Lock()
POLL_SEC = 0.1
# OpenMP's default is to spin for milliseconds, which starves the thread that it waits for
# whenever another program wants a core.
_SHORT_WAITS = {"GOMP_SPINCOUNT": "1000", "KMP_BLOCKTIME": "0"}


class ModelProcess:
    """A loading or loaded model. It ends on `close`, or with the process that started it."""

    def __init__(self, path: Path, context_tokens: int) -> None:
        worker = Path(__file__).with_name("worker.py")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the child)
        self._log_read = 0
        self._child = subprocess.Popen(
            [sys.executable, "-P", worker, path, str(context_tokens), str(usable_cores())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**_SHORT_WAITS, **os.environ},
            start_new_session=True,
        )
        self.close = weakref.finalize(self, _end, self._child, self._log)

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    def ask(self, body: dict[str, Any], check: Callable[[], None]) -> dict[str, Any]:
        """Send one request and return its answer."""
        assert self._child.stdin
        with suppress(BrokenPipeError):  # `receive` says why the child died.
            self._child.stdin.write(json.dumps(body).encode() + b"\n")
            self._child.stdin.flush()
        return self.receive(check)

    def receive(self, check: Callable[[], None]) -> dict[str, Any]:
        """Wait for the child's next line. The child ends if `check` raises meanwhile."""
        assert self._child.stdout
        try:
            output = select.poll()
            output.register(self._child.stdout, select.POLLIN)
            while not output.poll(POLL_SEC * 1000):
                check()
            line = self._child.stdout.readline()
            if not line.endswith(b"\n"):
                status = self._child.wait()
                raise ModelError(f"llama.cpp ended with status {status}\n{self.new_log()[-1500:]}")
        except BaseException:
            self.close()
            raise
        return dict(json.loads(line))

    def new_log(self) -> str:
        """The errors that llama.cpp has logged since this was last called."""
        logged = os.pread(self._log.fileno(), 1 << 20, self._log_read)
        self._log_read += len(logged)
        return logged.decode(errors="replace")


class EmbeddedModel(ChatModel):
    """A model on this machine's CPU, loaded by its first call. Calls are served one at a time.

    `name` is a SmolLM model on Hugging Face, a folder with such a checkpoint, or a `.gguf` file.
    Thinking takes minutes on a CPU, so a model thinks only when `reasoning_effort` asks it to.
    """

    supports_tools = False

    def __init__(
        self,
        name: str,
        *,
        context_tokens: int | None = None,
        reasoning_effort: str = "",
        max_output_tokens: int | None = None,
        find_sibling: Callable[[str], ChatModel] | None = None,
    ) -> None:
        if not all(find_spec(package) for package in _PACKAGES):
            raise MissingExtraError.needed_by("The embedded model", "embedded")
        self.name = f"embedded/{name}"
        self._weights = Weights(name)
        self.reasoning_effort = reasoning_effort
        self._thinks = self._weights.may_think and reasoning_effort not in ("", "none")
        self._room = ReplyRoom("", reasoning_effort if self._thinks else "none", max_output_tokens)
        usual = _SMOLLM3_CONTEXT_TOKENS if self._weights.is_smollm3 else DEFAULT_CONTEXT_TOKENS
        wanted = context_tokens or usual
        self.context_tokens = min(wanted, self._weights.trained_context() or wanted)
        self._process: ModelProcess | None = None
        self._find_sibling = find_sibling

    @property
    def is_cached(self) -> bool:
        """Whether the model can be loaded with no download and no conversion."""
        return self._weights.path.is_file()

    def fetch(self) -> Path:
        """Download and convert the model now, if that is still to do. Returns its GGUF file."""
        return self._weights.fetch(Unmetered().check)

    def close(self) -> None:
        """Free the model's memory, once any call has ended. A later call loads it again."""
        with _CORES:
            if self._process:
                self._process.close()

    def sibling(self, name: str) -> ChatModel:
        provider, name = split_model(name, "embedded")
        if f"{provider}/{name}" == self.name:
            return self
        if self._find_sibling is None:
            raise ProviderConfigError(f"{self.name} has no settings for {provider}/{name}")
        return self._find_sibling(f"{provider}/{name}")

    def chat(self, request: ChatRequest, meter: Meter) -> Reply:
        if request.tools:
            raise ProviderConfigError(f"{self.name} cannot call tools")
        return self._room.ask(request, self._fitted, lambda sized: self._ask(sized, meter))

    def _fitted(self, request: ChatRequest) -> ChatRequest:
        limit = min(request.max_output_tokens, self.context_tokens)
        return replace(request, max_output_tokens=limit)

    def _ask(self, request: ChatRequest, meter: Meter) -> Reply:
        with _turn(meter):
            process = self._loaded(meter)
            started = time.monotonic()

            def check() -> None:
                meter.wait(0)
                limit = request.timeout_sec
                if limit is not None and time.monotonic() - started > limit:
                    raise CallTimeout(f"{self.name} gave no reply within {limit:g} seconds")

            reply = self._reply(process.ask(_body(request, self._thinks), check))
            meter.charge(Charge(reply.usage, self.name, cost_usd=0.0))
            # llama.cpp only logs a schema that it cannot compile, and then writes free text.
            if refusal := _SCHEMA_REFUSAL.search(process.new_log()):
                raise ModelError(f"{self.name}: {refusal[0]}")
        return reply

    def _loaded(self, meter: Meter) -> ModelProcess:
        if self._process is None or not self._process.alive:
            started = time.monotonic()
            path = self._weights.fetch(meter.check)
            self._process = ModelProcess(path, self.context_tokens)
            try:
                self._process.receive(meter.check)
            except ModelError as error:
                raise ProviderUnavailable(f"cannot load {path}: {error}") from error
            meter.extend_deadline(time.monotonic() - started)
        return self._process

    def _reply(self, answer: dict[str, Any]) -> Reply:
        if "choices" not in answer:
            error = answer.get("error", answer)
            overflow = error.get("type") == "exceed_context_size_error"
            raise (ContextOverflow if overflow else ModelError)(f"{self.name}: {error['message']}")
        choice, counts = answer["choices"][0], answer["timings"]
        thinking, text = split_thinking(choice["message"].get("content") or "")
        return Reply(
            text=text.lstrip("\n"),
            thought=bool((choice["message"].get("reasoning_content") or thinking).strip()),
            stop="length" if choice["finish_reason"] == "length" else "end",
            usage=TokenUsage(
                input_tokens=counts["prompt_n"],
                output_tokens=counts["predicted_n"],
                cache_read_input_tokens=counts["cache_n"],
            ),
        )


@contextmanager
def _turn(meter: Meter) -> Iterator[None]:
    meter.check()
    while not _CORES.acquire(timeout=POLL_SEC):
        meter.extend_deadline(POLL_SEC)
        meter.check()
    try:
        meter.check()
        yield
    finally:
        _CORES.release()


def _body(request: ChatRequest, thinks: bool) -> dict[str, Any]:
    messages = [("system", request.system)] if request.system else []
    for turn in request.turns:
        messages.append(("assistant" if isinstance(turn, Reply) else "user", turn.text))
    body: dict[str, Any] = {
        "messages": [{"role": role, "content": _as_text(text)} for role, text in messages],
        # llama.cpp stops by itself where the context ends.
        "max_tokens": min(request.max_output_tokens, 2**31 - 1),
        "cache_prompt": True,
        "chat_template_kwargs": {"enable_thinking": thinks},
    }
    if request.temperature is not None:
        body["temperature"] = request.temperature
    if request.seed is not None:
        body["seed"] = request.seed % (2**32 - 1)  # The largest seed asks for a random one.
    # A grammar holds from the first token, and would leave no place for thinking.
    if request.json_schema and not thinks:
        schema = json.dumps({**_closed(request.json_schema["schema"]), "x-guidance": _JSON_LAYOUT})
        body["grammar"] = f"%llguidance {{}}\nstart: %json {schema}"
    return body


def _closed(schema: Any) -> Any:
    """Forbid keys that the schema does not list: a small model would invent them without end."""
    if isinstance(schema, list):
        return [_closed(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    closed = {key: _closed(value) for key, value in schema.items()}
    if schema.get("type") == "object" and "properties" in schema:
        closed.setdefault("additionalProperties", False)
    return closed


def _as_text(text: str) -> str:
    """Break up markers such as `<|im_end|>`, which would otherwise end the turn."""
    return _CONTROL_TOKEN.sub("<\N{ZERO WIDTH SPACE}", well_formed(text))


def _end(child: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    child.kill()
    child.wait()
    for stream in filter(None, (child.stdin, child.stdout, log)):
        with suppress(BrokenPipeError):
            stream.close()
