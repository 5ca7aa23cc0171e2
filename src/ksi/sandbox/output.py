"""What a job prints, taken apart and kept within bounds as it arrives."""

from collections.abc import Callable

Sink = Callable[[bytes], object]
_WORD_BYTES = 4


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
