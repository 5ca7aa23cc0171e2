"""Keeps a bubblewrap sandbox within its limits on memory, processes and disk space.

Only root may make a cgroup on most machines, and a limit on each process's address space breaks
the JVM, Go and the sanitizers. So a thread measures what the processes really use.
"""

import logging
import os
import resource
import shutil
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ksi.config.machine import usable_cores

log = logging.getLogger(__name__)

_MB = 2**20
_POLL_SEC = 0.2
_LEAST_MEMORY_MB = 4096
_LEAST_PROCESSES = 4096
_PROCESSES_PER_CORE = 128
_LEAST_DISK_MB = 1024
_PAGE = resource.getpagesize()


@dataclass(frozen=True)
class Limits:
    memory_mb: int
    processes: int
    """Each thread counts, as it does in a container."""
    disk_mb: int

    @classmethod
    def of(cls, folder: Path, memory_mb: int | None, processes: int | None) -> "Limits":
        """The defaults grow with the machine, as builds do that see all its cores and memory."""
        half_the_memory_mb = os.sysconf("SC_PHYS_PAGES") * _PAGE // _MB // 2
        return cls(
            memory_mb or max(_LEAST_MEMORY_MB, half_the_memory_mb),
            processes or max(_LEAST_PROCESSES, _PROCESSES_PER_CORE * usable_cores()),
            max(_LEAST_DISK_MB, shutil.disk_usage(folder).free // _MB // 2),
        )


@dataclass(frozen=True)
class _Process:
    name: str
    threads: int
    resident_bytes: int


class Watch:
    """Ends all of a sandbox's commands when together they pass a limit. The sandbox lives on.

    `pid` is the host's id for the sandbox's process 1, and `folders` are all that it can write.
    """

    def __init__(self, pid: int, limits: Limits, folders: Sequence[Path]) -> None:
        self._limits = limits
        self._folders = folders
        self._breach: str | None = None
        self._free_at_next_count = self._free_bytes() - limits.disk_mb * _MB
        self._closed = threading.Event()
        _restrain(pid, limits)
        # The sandbox's own /proc lists its processes and no others.
        self._proc = os.open(f"/proc/{pid}/root/proc", os.O_RDONLY | os.O_DIRECTORY)
        threading.Thread(target=self._watch, name="ksi-limits", daemon=True).start()

    def take_breach(self) -> str | None:
        """Why the commands were ended, if that has happened since the last call."""
        breach, self._breach = self._breach, None
        return breach

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        while not self._closed.wait(_POLL_SEC):
            with suppress(OSError):  # The sandbox is closing.
                if excess := self._excess():
                    self._breach = f"The sandbox's commands were killed: they used {excess}."
                    log.warning("%s", self._breach)
                    self._kill_commands()
        os.close(self._proc)

    def _excess(self) -> str | None:
        limits, processes = self._limits, list(self._commands())
        if sum(each.threads for each in processes) > limits.processes:
            return f"more than {limits.processes:,} processes and threads (--container-pids)"
        most = limits.memory_mb * _MB
        # The first sum is cheap, but counts a shared page once for each process.
        if sum(it.resident_bytes for it in processes) > most < sum(map(self._own_bytes, processes)):
            return f"more than {limits.memory_mb:,} MB of memory (--container-memory-mb)"
        if processes and self._has_filled_its_disk():
            return f"more than {limits.disk_mb:,} MB of disk space (half of what was free)"
        return None

    def _has_filled_its_disk(self) -> bool:
        """Counts the sandbox's files only once the disk has lost enough room for that to matter."""
        if (free := self._free_bytes()) > self._free_at_next_count:
            return False
        most = self._limits.disk_mb * _MB
        left = most - sum(size for folder in self._folders for size in _sizes_in(folder))
        self._free_at_next_count = free - max(left, most // 100)
        return left < 0

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self._folders[0]).free

    def _commands(self) -> Iterator[_Process]:
        """The live processes outside the group of process 1, which is the sandbox's own shell."""
        own_group = self._status("1")[2]
        for name in filter(str.isdigit, os.listdir(self._proc)):  # noqa: PTH208
            with suppress(OSError, IndexError):
                fields = self._status(name)
                if fields[2] != own_group and fields[0] != b"Z":
                    yield _Process(name, int(fields[17]), int(fields[21]) * _PAGE)

    def _status(self, name: str) -> list[bytes]:
        """The fields of proc_pid_stat(5), from the state on."""
        return self._read(f"{name}/stat").rpartition(b")")[2].split()

    def _own_bytes(self, process: _Process) -> int:
        """A process's share of the memory that the kernel cannot simply drop."""
        with suppress(OSError):
            lines = self._read(f"{process.name}/smaps_rollup").splitlines()
            shares = [it for it in lines if it.startswith((b"Pss_Anon:", b"Pss_Shmem:"))]
            if shares:
                return sum(int(line.split()[1]) for line in shares) * 1024
        return process.resident_bytes

    def _read(self, path: str) -> bytes:
        with os.fdopen(os.open(path, os.O_RDONLY, dir_fd=self._proc), "rb", buffering=0) as file:
            return file.read()

    def _kill_commands(self) -> None:
        """All are stopped first, so that none can fork into the room that the others leave."""
        stopped: set[str] = set()
        while found := {each.name for each in self._commands()} - stopped:
            self._send(found, signal.SIGSTOP)
            stopped |= found
        self._send(stopped, signal.SIGKILL)

    def _send(self, names: set[str], number: int) -> None:
        for name in names:
            with suppress(OSError):
                handle = os.open(name, os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._proc)
                try:
                    signal.pidfd_send_signal(handle, number)
                finally:
                    os.close(handle)


def _restrain(pid: int, limits: Limits) -> None:
    """Have the kernel stop what is quicker than the watch. The commands inherit all of this."""
    # If the machine runs out of memory, the kernel kills the commands, and not the run.
    with suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000")
    wanted = {resource.RLIMIT_FSIZE: limits.disk_mb * _MB}
    # Earlier kernels count all of the user's processes, in the sandbox or not.
    if tuple(map(int, os.uname().release.replace("-", ".").split(".")[:2])) >= (5, 14):
        wanted[resource.RLIMIT_NPROC] = 2 * limits.processes
    for kind, most in wanted.items():
        present, _ = resource.getrlimit(kind)
        if present == resource.RLIM_INFINITY or present > most:
            resource.prlimit(pid, kind, (most, most))


def _sizes_in(folder: Path) -> Iterator[int]:
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                yield Path(parent, name).lstat().st_blocks * 512
