"""Tells whether the process that made a folder or a container is gone."""

import os
import socket
from functools import cache
from pathlib import Path

from ksi.text import digest


@cache
def machine_id() -> str:
    """Machines may share a disk or an engine, and a process id means something on only one."""
    namespace = Path("/proc/self/ns/pid")
    processes = namespace.readlink() if namespace.is_symlink() else ""
    return digest(socket.gethostname(), str(processes))[:16]


def is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (OSError, OverflowError) as error:
        return isinstance(error, PermissionError)
    return True
