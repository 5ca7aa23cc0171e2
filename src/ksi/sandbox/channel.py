"""One long-lived `sh`, its jobs, and what they print. supervisor.sh is the other end."""

import itertools
import os
import secrets
import select
import shlex
import socket
import subprocess
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ksi.config.machine import awake_time
from ksi.errors import SandboxError

Sink = Callable[[bytes], object]
_WORD_BYTES = 4
_ANSWER_SEC = 60
_CLOSE_SEC = 10
_POLL_SEC = 0.1
_KILLED = 137
_READ_BYTES = 2**16
_FULLEST_PIPE_BYTES = 2**20
_PRINTF_ESCAPES = [
    chr(byte) if 32 <= byte < 127 and byte not in b"%\\'-" else f"\\{byte:03o}"
    for byte in range(256)
]
# Each of a job's two relays reads one line. A line that nobody reads is a harmless command.
_RELEASE = b"\n\n"
_STOP = b":\n\n"


class HeadAndTail:
    """Keeps the two ends of a stream, `limit` bytes in all."""

    def __init__(self, limit: int) -> None:
        self._tail_limit = max(limit, 0) // 2
        self._head_limit = max(limit, 0) - self._tail_limit
        self._head = bytearray()
        self._tail = bytearray()
        self._total = 0

    def write(self, data: bytes) -> None:
        self._total += len(data)
        room = self._head_limit - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: max(len(self._tail) - self._tail_limit, 0)]

    def text(self) -> str:
        cut = self._total - len(self._head) - len(self._tail)
        notice = f"\n[... {cut:,} bytes cut ...]\n" if cut else ""
        data = self._head + notice.encode() + self._tail
        return data.decode(errors="replace").replace("\0", "\N{REPLACEMENT CHARACTER}")


class MarkedStream:
    """Separates a job's output from the supervisor's marks.

    A mark is the job's token and a word: `open`, then the exit code, then `idle`. Whatever
    follows the exit code comes from background processes, and is dropped.
    """

    def __init__(self, token: bytes, sink: Sink) -> None:
        self.opened = False
        self.exit_code: int | None = None
        self.idle = False
        self._token = token
        self._sink = sink
        self._pending = b""

    @property
    def ended(self) -> bool:
        return self.idle or self.exit_code is not None

    def feed(self, data: bytes) -> None:
        data = self._pending + data
        size = len(self._token) + _WORD_BYTES
        while 0 <= (start := data.find(self._token)) <= len(data) - size:
            self._emit(data[:start])
            self._note(data[start + len(self._token) : start + size].strip())
            data = data[start + size :]
        self._emit(data[:-size])
        self._pending = data[-size:]

    def _emit(self, data: bytes) -> None:
        if data and not self.ended:
            self._sink(data)

    def _note(self, word: bytes) -> None:
        self.opened |= word == b"open"
        self.idle |= word == b"idle"
        if word.isdigit():
            self.exit_code = int(word)


@dataclass(frozen=True)
class _Job:
    number: int
    script: str
    escaped_input: str
    timeout_sec: float
    until: Callable[[], bool]

    def request(self, function: str) -> bytes:
        """The job as a shell command. Its braces keep one that is cut short from running."""
        arguments = f"{self.number} {shlex.quote(self.script)} '{self.escaped_input}'"
        return os.fsencode(f"{{ {function} {arguments}; }}\n")


class Channel(ABC):
    """Starts `argv`, which must lead to a POSIX shell that reads its standard input.

    The shell ends at the end of its input, so it also ends when this process is killed.
    `opening` is a script that the shell itself runs first.
    """

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], opening: str = "") -> None:
        self._lock = threading.Lock()
        self._closed = False
        self._has_job = False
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
        """The exit code of `argv`, once it has ended."""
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
        """Run a short `sh` script, and return its exit code, or None if it was stopped.

        The script may end in `ksi_command COMMAND`, which supervisor.sh defines.
        """
        data = stdin.decode("latin-1").translate(_PRINTF_ESCAPES)
        try:
            with self._lock:
                if self._closed:
                    raise ConnectionError
                job = _Job(next(self._numbers), script, data, timeout_sec, until or (lambda: False))
                self._has_job = True
                code = self._exchange(job, stdout, stderr)
                self._has_job = False
                return code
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
            self._expect(lambda: out.opened, self._streams(out.feed, complaint.write))
        except BaseException as error:
            with suppress(OSError):
                complaint.write(self._errors.recv(2000, socket.MSG_DONTWAIT))
            self.close()
            if isinstance(error, OSError):
                reason = complaint.text().strip() or error
                raise SandboxError(f"The sandbox did not start: {reason}") from error
            raise

    @abstractmethod
    def _exchange(self, job: _Job, stdout: Sink, stderr: Sink) -> int | None:
        """Run one job to its end, with the lock held."""

    def _streams(self, out: Sink, err: Sink) -> dict[int, Sink]:
        return {self._main.fileno(): out, self._errors.fileno(): err}

    def _expect(self, done: Callable[[], bool], sinks: Mapping[int, Sink]) -> None:
        if not _receive(done, sinks, _ANSWER_SEC):
            raise TimeoutError(f"its shell did not answer within {_ANSWER_SEC} seconds")


class DirectChannel(Channel):
    """For a shell on this kernel: each job writes straight to named pipes that the host reads.

    The pipes are made in the folder `pipes`, which the shell sees at `seen_at`.
    """

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str], pipes: Path, seen_at: str | None = None
    ) -> None:
        self._out, self._err = pipes / "out", pipes / "err"
        try:
            os.mkfifo(self._out)
            os.mkfifo(self._err)
        except OSError as error:
            raise SandboxError(f"The sandbox did not start: {error}") from error
        super().__init__(argv, env, f"ksi_pipes={shlex.quote(seen_at or str(pipes))}")

    def close(self) -> None:
        self._closed = True
        if not (self._lock.locked() or self._has_job):
            with suppress(OSError):
                self._errors.sendall(b"\n")  # There is no job for the watcher to stop.
        super().close()

    def _exchange(self, job: _Job, stdout: Sink, stderr: Sink) -> int | None:
        said = bytearray()

        def reported(event: bytes) -> int | None:
            lines = (line.partition(b" ") for line in said.split(b"\n")[:-1])
            return next((int(number) for word, _, number in lines if word == event), None)

        with _reading(self._out, stdout) as out, _reading(self._err, stderr) as err:
            sinks = {self._main.fileno(): said.extend, out: stdout, err: stderr}
            self._main.sendall(job.request("ksi_direct"))
            _receive(lambda: reported(b"ended") is not None or job.until(), sinks, job.timeout_sec)
            if (code := reported(b"ended")) is not None:
                return code
            self._expect(lambda: reported(b"started") is not None, sinks)
            self._errors.sendall(f"{job.number} {reported(b'started')}\n".encode())
            self._expect(lambda: None not in (reported(b"ended"), reported(b"stopped")), sinks)
            return None


class RelayedChannel(Channel):
    """For a shell in a container: the supervisor copies each job's output to its own streams."""

    def _exchange(self, job: _Job, stdout: Sink, stderr: Sink) -> int | None:
        token = secrets.token_hex(16)
        out, err = MarkedStream(token.encode(), stdout), MarkedStream(token.encode(), stderr)
        sinks = self._streams(out.feed, err.feed)
        self._main.sendall(job.request(f"ksi_relayed {token}"))
        # Until the job opens, the shell could read ahead and take the relays' lines.
        self._expect(lambda: out.opened, sinks)
        _receive(lambda: (out.ended and err.ended) or job.until(), sinks, job.timeout_sec)
        ended = out.ended and err.ended
        self._main.sendall(_RELEASE if ended else _STOP)
        self._expect(lambda: out.idle and err.idle, sinks)
        if not ended:
            return None
        return _KILLED if out.exit_code is None else out.exit_code


def _receive(done: Callable[[], bool], sinks: Mapping[int, Sink], seconds: float) -> bool:
    """Pass what each descriptor delivers to its sink. Returns whether it was `done` in time."""
    deadline = awake_time() + seconds
    poll = select.poll()
    for descriptor in sinks:
        poll.register(descriptor, select.POLLIN)
    while not done():
        if (left := deadline - awake_time()) <= 0:
            return False
        for descriptor, _ in poll.poll(1000 * min(left, _POLL_SEC)):
            try:
                data = os.read(descriptor, _READ_BYTES)
            except BlockingIOError:
                continue
            if not data:
                raise ConnectionError("its shell ended")
            sinks[descriptor](data)
    return True


@contextmanager
def _reading(pipe: Path, sink: Sink) -> Iterator[int]:
    """Open a named pipe for one job, and pass on what it still holds at the job's end.

    If a background process keeps it open, its later output is discarded, and the next job gets
    a new pipe.
    """
    with ExitStack() as stack:
        reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
        stack.callback(os.close, reader)
        # While this end is open too, the pipe does not end.
        writer = os.open(pipe, os.O_WRONLY)
        try:
            yield reader
        finally:
            os.close(writer)
        with suppress(BlockingIOError):
            for _ in range(_FULLEST_PIPE_BYTES // _READ_BYTES + 1):
                if not (data := os.read(reader, _READ_BYTES)):
                    return
                sink(data)
        pipe.unlink()
        os.mkfifo(pipe)
        threading.Thread(target=_discard, args=[os.dup(reader)], daemon=True).start()


def _discard(descriptor: int) -> None:
    os.set_blocking(descriptor, True)
    while os.read(descriptor, _READ_BYTES):
        pass
    os.close(descriptor)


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
