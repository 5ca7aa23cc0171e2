"""Runs llama.cpp in a child process.

In ours it would take over SIGINT and SIGTERM, could not be stopped in the middle of a prompt,
and would end the whole run when it aborts on a damaged file.
"""

import json
import os
import select
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from ksi.config.machine import usable_cores
from ksi.errors import ModelError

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


def _end(child: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    child.kill()
    child.wait()
    for stream in filter(None, (child.stdin, child.stdout, log)):
        with suppress(BrokenPipeError):
            stream.close()
