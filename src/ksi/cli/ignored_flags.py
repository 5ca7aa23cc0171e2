"""Settings of the original KSI for machinery that this one lacks. Each gets a notice."""

import argparse
import logging
import os
from typing import Any

from ksi.errors import InputError

log = logging.getLogger(__name__)

_WITH_VALUE = (
    "--categories-json",
    "--container-command",
    "--forum-early-exit-poll-sec",
    "--forum-early-exit-quorum-grace-sec",
    "--forum-early-exit-quorum-pct",
    "--native-memory-max-chars",
    "--native-memory-max-chars-per-file",
    "--native-memory-max-files",
    "--pretask-debug-json",
    "--runtime-db-path",
    "--session-scope",
    "--swebench-harness-grace-sec",
    "--swebench-repos-dir",
    "--wipe-workspace-per-task",
)
_SWITCHES = (
    "--classify",
    "--cross-task-distill-per-target-selection",
    "--cross-task-shared-container",
    "--disable-memory-mcp",
    "--forum-early-exit",
    "--no-runtime-db",
    "--phase1-reflection-enabled",
    "--swebench-pro-use-local-docker",
)


class Ignored(argparse.Action):
    def __call__(self, *given: Any, **named: Any) -> None:
        log.warning("%s has no effect in this implementation", self.option_strings[0])


class _Migration(argparse.Action):
    """There, this flag migrates and does nothing else. Ignoring it would start a paid run."""

    def __call__(self, *given: Any, **named: Any) -> None:
        raise InputError(
            "--migrate-memory: the original's stores cannot be read here, so nothing was done. "
            "Export their knowledge as a bundle there, and pass it as --seed-bundle-path"
        )


def warn_of_ignored_variables() -> None:
    if names := sorted(name for name in os.environ if name.startswith("KSI_")):
        log.warning("these variables have no effect in this implementation: %s", ", ".join(names))


def add_ignored_flags(parser: argparse.ArgumentParser) -> None:
    hidden = argparse.SUPPRESS
    parser.add_argument("--migrate-memory", action=_Migration, default=hidden, help=hidden)
    for flag in _WITH_VALUE:
        parser.add_argument(flag, action=Ignored, default=hidden, help=hidden)
    for flag in _SWITCHES:
        negation = [] if flag.startswith("--no-") else [f"--no-{flag[2:]}"]
        parser.add_argument(flag, *negation, action=Ignored, nargs="?", default=hidden, help=hidden)
