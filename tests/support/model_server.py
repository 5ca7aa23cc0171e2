"""A scripted model on loopback, behind the Anthropic, OpenAI and OpenAI-compatible APIs.

    with ModelServer(lambda asked: f"You said {asked.last}") as server:
        server.model("anthropic").call("Be brief.", "hello")
        main([..., *server.flags()])

A script takes an `Asked`, and returns text, a dict (sent as JSON text), a `Call`, a `Say`, or a
fault: `Fail`, `Raw` or `Reset()`. It runs on the request's thread, so it may sleep.
"""

import json
import threading
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ksi.llm.build import build_model
from ksi.llm.hosts import HOSTS
from ksi.llm.settings import ModelSettings
from ksi.tokens import TokenUsage
from support.model_api_anthropic import Anthropic
from support.model_api_openai import Chat, Responses
from support.model_script import Asked, Call, Fail, Message, Raw, Rejected, Reset, Say
from support.model_streams import event_stream

__all__ = [
    "KEY",
    "MODELS",
    "Asked",
    "Call",
    "Fail",
    "Message",
    "ModelServer",
    "Raw",
    "Reset",
    "Say",
]

KEY = "sk-test-0123456789abcdef"
MODELS = {"anthropic": "claude-haiku-4-5", "openai": "gpt-5.4-mini", "openai-compatible": "tiny"}
APIS = {api.path: api for api in (Anthropic(), Responses(), Chat())}


class ModelServer:
    """Records the valid `requests`, why others were `rejected`, and the usage it `billed`.

    `pages` maps a path to the JSON served there, in place of the usual facts about the model.
    `cut` is given the size of each streamed reply, and may return the byte at which it breaks.
    """

    def __init__(
        self,
        script=lambda asked: "ok",
        *,
        context_tokens=200_000,
        max_tokens=64_000,
        pages=None,
        tls=None,
    ):
        self._tls = tls
        self.script = script
        self.context_tokens = context_tokens
        self.max_tokens = max_tokens
        self.pages = self._usual_pages() if pages is None else pages
        self.cut = lambda size: None
        self.requests = []
        self.rejected = []
        self.billed = []
        self._queue = deque()
        self._cache = set()
        self._lock = threading.Lock()
        self._script_errors = []
        # Models are shared by their settings, and a later server may get this one's port.
        self._prefix = f"/{uuid.uuid4().hex[:8]}"

    def __enter__(self):
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        if self._tls:
            self._http.socket = self._tls.wrap_socket(self._http.socket, server_side=True)
        self.port, scheme = self._http.server_port, "https" if self._tls else "http"
        self.base_url = f"{scheme}://127.0.0.1:{self.port}{self._prefix}/v1"
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._http.shutdown()
        self._http.owner = None
        self._http.server_close()
        if self._script_errors:
            raise self._script_errors[0]

    @property
    def total_billed(self):
        return sum(self.billed, TokenUsage())

    def inject(self, *outcomes):
        """Answer the next requests with these, and then go back to the script."""
        self._queue.extend(outcomes)

    def flags(self, provider="openai-compatible"):
        """Command-line flags. The other two providers also need the key from `environment`."""
        return ["--model", f"{provider}/{MODELS[provider]}", "--base-url", self.base_url]

    def environment(self, provider="openai-compatible", **more):
        return {
            "MODEL_PROVIDER": provider,
            "MODEL": MODELS[provider],
            HOSTS[provider].key_variable: KEY,
            HOSTS[provider].url_variable: self.base_url,
            **more,
        }

    def model(self, provider="openai-compatible", **more):
        return build_model(ModelSettings(), self.environment(provider, **more))

    def respond(self, path, headers, body):
        """The status, the extra headers and the body, or None to drop the connection."""
        path = path.removeprefix(self._prefix).partition("?")[0]
        if path in self.pages:
            return 200, {}, self.pages[path]
        if path not in APIS:
            return 404, {}, {"error": {"message": "no such page"}}
        api = APIS[path]
        outcome = self._outcome(api, headers, body)
        if isinstance(outcome, Reset):
            return None
        if isinstance(outcome, Raw):
            return outcome.status, outcome.headers, outcome.body
        if isinstance(outcome, Fail):
            wait = {} if outcome.retry_after is None else {"Retry-After": outcome.retry_after}
            return outcome.status, wait, api.error(outcome)
        reply = api.write(outcome, body, self._bill(api, body, outcome))
        if not outcome.report_usage:
            del reply["usage"]
        if not body.get("stream"):
            return 200, {}, reply
        stream = event_stream(api.events(reply, body))
        headers = {"Content-Type": "text/event-stream", "Content-Length": len(stream)}
        return 200, headers, stream[: self.cut(len(stream))]

    def _outcome(self, api, headers, body):
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        if key != KEY and not isinstance(api, Chat):
            return self._reject(Fail(401, f"Incorrect API key provided: {key}"))
        try:
            asked = api.read(body)
        except Rejected as reason:
            return self._reject(Fail(400, str(reason)))
        asked.headers = headers
        if (size := len(asked.text) // 4) > self.context_tokens:
            message, code = api.overflow
            return self._reject(Fail(400, message.format(size, self.context_tokens), code))
        if (asked.max_tokens or 0) > self.max_tokens:
            return self._reject(Fail(400, api.too_long.format(asked.max_tokens, self.max_tokens)))
        with self._lock:
            self.requests.append(asked)
            outcome = self._queue.popleft() if self._queue else None
        try:
            return _as_outcome(self.script(asked) if outcome is None else outcome)
        except Exception as error:  # noqa: BLE001 - raised again when the server closes
            self._script_errors.append(error)
            return Fail(400, "the test's script failed")

    def _reject(self, fail):
        self.rejected.append(fail.message)
        return fail

    def _bill(self, api, body, say):
        """Four characters make a token, and a marked prefix that was seen before is cached."""
        prefix, size, read, marked = hash(body["model"]), 0, 0, 0
        with self._lock:
            for part, is_marked in api.prompt_parts(body):
                prefix, size = hash((prefix, part)), size + len(part) // 4
                if prefix in self._cache:
                    read = size
                if is_marked:
                    self._cache.add(prefix)
                    marked = size
            written = max(marked - read, 0) if isinstance(api, Anthropic) else 0
            output = say.text + say.thinking + "".join(call.text for call in say.calls)
            usage = TokenUsage(size - read - written, len(output) // 4 + 1, written, read)
            self.billed.append(usage)
        return usage

    def _usual_pages(self):
        listed = {"id": MODELS["openai-compatible"], "max_model_len": self.context_tokens}
        facts = {"max_input_tokens": self.context_tokens, "max_tokens": self.max_tokens}
        return {"/v1/models": {"data": [listed]}, f"/v1/models/{MODELS['anthropic']}": facts}


def _as_outcome(value):
    if isinstance(value, dict):
        return Say(json.dumps(value))
    if isinstance(value, Call):
        return Say(calls=(value,))
    if isinstance(value, str):
        return Say(value)
    assert isinstance(value, Say | Fail | Raw | Reset), f"a script cannot return {value!r}"
    return value


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = int(headers.get("content-length", 0))
        sent = self.rfile.read(length)
        if len(sent) < length:
            raise ConnectionError("the client died while it was sending")
        is_json = headers.get("content-type") == "application/json"
        body = json.loads(sent) if sent and is_json else None
        owner = self.server.owner
        response = owner and owner.respond(self.path, headers, body)
        if response is None:
            self.close_connection = True
            return
        status, extra, reply = response
        if isinstance(reply, Iterator):
            usual, chunks = {"Content-Type": "text/event-stream", "Connection": "close"}, reply
        else:
            content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            usual = {"Content-Type": "application/json", "Content-Length": len(content)}
            chunks = [content]
        self.send_response(status)
        for name, value in (usual | extra).items():
            self.send_header(name, str(value))
        self.end_headers()
        sent = sum(self.wfile.write(chunk) for chunk in chunks)
        self.close_connection |= sent < extra.get("Content-Length", 0)

    do_GET = do_POST

    def log_message(self, *args):
        pass
