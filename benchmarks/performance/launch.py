"""Runs a command, and writes its CPU seconds and peak megabytes to a file."""

import os
import sys

path, *command = sys.argv[1:]
_, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
with open(path, "w") as file:  # noqa: PTH123
    file.write(f"[{usage.ru_utime + usage.ru_stime}, {usage.ru_maxrss / 1024}]")
sys.exit(os.waitstatus_to_exitcode(status))
