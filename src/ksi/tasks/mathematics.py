"""Compares mathematical answers with `math-verify`, in a child process that runs this file.

The library's own time limit is an alarm, which works only on the main thread and cannot stop a
long multiplication. The system ends the child instead, once a comparison has had its CPU time.
"""

import atexit
import json
import logging
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

CPU_SECONDS = 5
_KEPT_ANSWERS = 10_000

_TO_LATEX = str.maketrans({"\u00b2": "^2", "\u00b3": "^3", "\u00d7": "*", "\u00b7": "*"})
_ROOT = re.compile(r"\u221a(\d+|[a-z]|\([^()]*\))")


class Undecided(Exception):
    """The library gave no verdict."""


def is_installed() -> bool:
    return find_spec("math_verify") is not None


class _Child:
    """Started on first use, and again after it was cut off. It serves one thread at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self.close)

    def are_equal(self, expected: str, given: str) -> bool | None:
        """Whether two expressions are equal, or None if `given` cannot be read as one."""
        with self._lock:
            process = self._process = self._process or subprocess.Popen(
                [sys.executable, "-P", __file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
            assert process.stdin and process.stdout
            line = b""
            try:
                with suppress(BrokenPipeError):
                    process.stdin.write(json.dumps([expected, given]).encode() + b"\n")
                    process.stdin.flush()
                    line = process.stdout.readline()
            finally:
                if not line:
                    self.close()
        if line:
            verdict: bool | None = json.loads(line)
            return verdict
        if process.returncode == -signal.SIGPROF:
            raise Undecided(f"comparing the answers took over {CPU_SECONDS} s of CPU time")
        raise Undecided(f"math-verify ended with the exit code {process.returncode}")

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process:
                process.kill()


_child = _Child()
are_equal, close = _child.are_equal, _child.close


def _as_latex(text: str) -> str:
    text = _ROOT.sub(r"\\sqrt{\1}", text.translate(_TO_LATEX).replace("**", "^"))
    return re.sub(r"(?<![\\a-z])pi\b", r"\\pi", text)


def _serve() -> None:
    from math_verify import LatexExtractionConfig, parse, verify

    logging.disable()
    usual = LatexExtractionConfig()
    # The caller removes units. The library would take the `t` of `4t` for one.
    config = replace(usual, normalization_config=replace(usual.normalization_config, units=False))

    def read(text: str) -> Any:
        return parse(f"\\boxed{{{_as_latex(text)}}}", [config], "first_match", "first_match", 0)

    # Parsing takes most of the time, and each right answer comes again in every generation.
    read_known = lru_cache(maxsize=_KEPT_ANSWERS)(read)
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        known, replied = json.loads(line)
        expected, given = read_known(known), read(replied)
        equal = verify(expected, given, allow_set_relation_comp=True, timeout_seconds=None)
        is_read = any(not isinstance(each, str) for each in given)
        print(json.dumps(bool(equal) if equal or is_read else None), flush=True)


if __name__ == "__main__":
    _serve()
