"""One long-lived `sh`, and the jobs that run through it. supervisor.sh is the other end."""

import itertools
import os
import secrets
import selectors
import shlex
import socket
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from pathlib import Path

from ksi.config.machine import awake_time
from ksi.errors import SandboxError
from ksi.sandbox.output import HeadAndTail, MarkedStream, Sink

_ANSWER_SEC = 60
_CLOSE_SEC = 10
_POLL_SEC = 0.1
_KILLED = 137
_PRINTF_ESCAPES = [
    chr(byte) if 32 <= byte < 127 and byte not in b"%\\'-" else f"\\{byte:03o}"
    for byte in range(256)
]
# Each of a job's two relays reads one line. A line that nobody reads is a harmless command.
_RELEASE = b"\n\n"
_STOP = b":\n\n"


class Channel:
    """Starts `argv`, which must lead to a POSIX shell that reads its standard input.

    The shell ends at the end of its input, so it also ends when this process is killed.
    `opening` is a script that the shell itself runs first.
    """

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], opening: str = "") -> None:
        self._lock = threading.Lock()
        self._closed = False
        self._numbers = itertools.count()
        self._preamble = f"{opening}\nksi_id={secrets.token_hex(8)}\n".encode() + _supervisor()
        try:
            # Unlike a pipe, a socket can be shut down while another thread is using it.
            self._main, main = socket.socketpair()
            self._errors, errors = socket.socketpair()
            with main, errors:
                self._process, self._keeper = _launch(argv, env, main, errors)
        except (OSError, ValueError) as error:
            raise SandboxError(f"Cannot start {argv[0]}: {error}") from error
        self._main.settimeout(_ANSWER_SEC)
        self._greet()

    @property
    def exit_code(self) -> int | None:
        """That of `argv`, once it has ended."""
        return self._process.returncode

    def run(
        self,
        script: str,
        stdout: Sink,
        stderr: Sink,
        *,
        timeout_sec: float,
        stdin: bytes = b"",
        until: Callable[[], bool] | None = None,
    ) -> int | None:
        """Run a short `sh` script, whose `$1` is the best shell there. `None` is a timeout."""
        token = secrets.token_hex(16)
        data = stdin.decode("latin-1").translate(_PRINTF_ESCAPES)
        # The braces keep a request that is cut short from running.
        request = os.fsencode(
            f"{{ ksi_job {token} {next(self._numbers)} {shlex.quote(script)} '{data}'; }}\n"
        )
        out, err = MarkedStream(token.encode(), stdout), MarkedStream(token.encode(), stderr)
        try:
            with self._lock:
                return self._exchange(request, out, err, timeout_sec, until)
        except BaseException as error:
            reason = "was closed" if self._closed else f"died: {error}"
            self.close()
            if isinstance(error, OSError):
                raise SandboxError(f"The sandbox {reason}") from error
            raise

    def close(self) -> None:
        self._closed = True
        with suppress(OSError):
            self._main.shutdown(socket.SHUT_RDWR)
        with suppress(OSError):
            self._errors.shutdown(socket.SHUT_RDWR)
        self._keeper.join(_CLOSE_SEC)
        if self._keeper.is_alive():
            self._process.kill()
            self._keeper.join(_CLOSE_SEC)
        with self._lock:
            self._main.close()
            self._errors.close()

    def _greet(self) -> None:
        token = secrets.token_hex(16).encode()
        complaint = HeadAndTail(2000)
        out = MarkedStream(token, complaint.write)
        try:
            self._main.sendall(self._preamble + b"ksi_token=" + token + b"; ksi_mark open\n")
            self._expect(lambda: out.opened, out.feed, complaint.write)
        except BaseException as error:
            with suppress(OSError):
                complaint.write(self._errors.recv(2000, socket.MSG_DONTWAIT))
            self.close()
            if isinstance(error, OSError):
                reason = complaint.text().strip() or error
                raise SandboxError(f"The sandbox did not start: {reason}") from error
            raise

    def _exchange(
        self,
        request: bytes,
        out: MarkedStream,
        err: MarkedStream,
        timeout_sec: float,
        until: Callable[[], bool] | None,
    ) -> int | None:
        self._main.sendall(request)
        # Until the job opens, the shell could read ahead and take the relays' lines.
        self._expect(lambda: out.opened, out.feed, err.feed)

        def is_over() -> bool:
            return (out.ended and err.ended) or bool(until and until())

        self._receive(is_over, out.feed, err.feed, timeout_sec)
        ended = out.ended and err.ended
        self._main.sendall(_RELEASE if ended else _STOP)
        self._expect(lambda: out.idle and err.idle, out.feed, err.feed)
        if not ended:
            return None
        return _KILLED if out.exit_code is None else out.exit_code

    def _expect(self, done: Callable[[], bool], out: Sink, err: Sink) -> None:
        if not self._receive(done, out, err, _ANSWER_SEC):
            raise TimeoutError(f"its shell did not answer within {_ANSWER_SEC} seconds")

    def _receive(self, done: Callable[[], bool], out: Sink, err: Sink, seconds: float) -> bool:
        deadline = awake_time() + seconds
        with selectors.PollSelector() as selector:
            selector.register(self._main, selectors.EVENT_READ, (self._main, out))
            selector.register(self._errors, selectors.EVENT_READ, (self._errors, err))
            while not done():
                if (left := deadline - awake_time()) <= 0:
                    return False
                for key, _ in selector.select(min(left, _POLL_SEC)):
                    source, sink = key.data
                    if not (data := source.recv(2**16)):
                        raise ConnectionError("its shell ended")
                    sink(data)
        return True


@cache
def _supervisor() -> bytes:
    return Path(__file__).with_name("supervisor.sh").read_bytes()


def _launch(
    argv: Sequence[str], env: Mapping[str, str], main: socket.socket, errors: socket.socket
) -> tuple[subprocess.Popen[bytes], threading.Thread]:
    """Start a process from a thread that lasts as long as it does.

    Linux sends the signal for a parent's death when the thread that started the child ends.
    """
    started: Future[subprocess.Popen[bytes]] = Future()

    def keep() -> None:
        try:
            process = subprocess.Popen(
                argv,
                stdin=main.fileno(),
                stdout=main.fileno(),
                stderr=errors.fileno(),
                env=env,
                cwd="/",
                start_new_session=True,
            )
        except (OSError, TypeError, ValueError) as error:
            started.set_exception(OSError(error))
            return
        started.set_result(process)
        process.wait()

    keeper = threading.Thread(target=keep, name="ksi-sandbox", daemon=True)
    keeper.start()
    return started.result(), keeper
