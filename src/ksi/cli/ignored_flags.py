"""Flags of the original KSI for machinery that this one lacks. Each is accepted, with a notice."""

import argparse
import logging
from typing import Any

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


def add_ignored_flags(parser: argparse.ArgumentParser) -> None:
    hidden = argparse.SUPPRESS
    for flag in _WITH_VALUE:
        parser.add_argument(flag, action=Ignored, default=hidden, help=hidden)
    for flag in _SWITCHES:
        negation = [] if flag.startswith("--no-") else [f"--no-{flag[2:]}"]
        parser.add_argument(flag, *negation, action=Ignored, nargs="?", default=hidden, help=hidden)
