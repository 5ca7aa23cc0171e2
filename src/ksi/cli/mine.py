"""`ksi mine`: makes tasks from a repository's history."""

from __future__ import annotations

import math
import os
from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING

from ksi.cli.parser import add_settings, config_from
from ksi.errors import InputError, RunStopped
from ksi.report.terminal import TYPED, command_line, how_to_go_on, say, say_table
from ksi.text import counted, dollars

if TYPE_CHECKING:
    from ksi.experiments.mining.mine import Mined

_RUN_FLAGS = (
    *("model", "base_url", "provider_profile", "context_tokens", "max_output_tokens"),
    *("max_cost_usd", "max_tokens", "price", "max_concurrent_tasks"),
    *("sandbox", "container_image", "toolchains", "allow_network"),
)
_DEFAULTS = {"max_concurrent_tasks": os.cpu_count() or 1}
_SHORT_WORDS = 8
_NO_EFFECT = (
    "If a fix changes no test's result, the tests may be importing an installed copy of the code. "
    "Install it in place, as with --setup 'pip install -e .'"
)


def add_mine_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("repository", type=Path, metavar="REPO", help="a git checkout, which is only read")
    add("--test-command", required=True, metavar="CMD", help="the command that runs the tests")
    add(
        *("-o", "--output"),
        type=Path,
        default=Path("tasks.jsonl"),
        metavar="PATH",
        help="the task file (default: tasks.jsonl)",
    )
    add(
        "--setup",
        metavar="CMD",
        help="installs dependencies, with the network; '' for none (default: such as npm install)",
    )
    add("--max-commits", type=int, default=200, metavar="N", help="the newest N (default: 200)")
    add(
        "--test-timeout-sec",
        type=float,
        default=300.0,
        metavar="X",
        help="for one run of the tests (default: 300)",
    )
    add(
        "--feedback",
        choices=("none", "output"),
        default="none",
        help="output: later agents may read what the hidden tests printed (default: none)",
    )
    add(
        "--holdout-fraction",
        type=float,
        default=0.3,
        metavar="X",
        help="propose this share, the newest tasks, as hold-outs (default: 0.3)",
    )
    add_settings(parser, groups=(), also=_RUN_FLAGS, defaults=_DEFAULTS)


def mine_ignores_in_config(args: Namespace) -> set[str]:
    """A run's model is no request to pay for rewritten prompts."""
    return {"model", "max_concurrent_tasks"}


def mine_command(args: Namespace) -> int:
    from ksi.experiments.mining.mine import MiningOptions, mine

    _check(args)
    options = MiningOptions(
        args.repository,
        args.output.expanduser(),
        args.test_command,
        args.setup,
        args.max_commits,
        args.test_timeout_sec,
        args.feedback,
        args.holdout_fraction,
    )
    flags = {name: value for name, value in vars(args).items() if name in _RUN_FLAGS}
    try:
        mined = mine(options, config_from(_DEFAULTS | flags))
    except (RunStopped, KeyboardInterrupt) as error:
        error.add_note(how_to_go_on(TYPED.get(), error))
        raise
    _print_drops(mined)
    if mined.tasks:
        _print_tasks(mined, is_rewritten="model" in flags)
    else:
        _print_why_none(mined)
    return 0 if mined.tasks else 1


def _check(args: Namespace) -> None:
    if not args.test_command.strip():
        raise InputError("--test-command must not be empty")
    if args.max_commits < 1:
        raise InputError(f"--max-commits must be at least 1: got {args.max_commits}")
    if not 0 < args.test_timeout_sec < math.inf:
        raise InputError(f"--test-timeout-sec must be above 0: got {args.test_timeout_sec:g}")
    if not 0 <= args.holdout_fraction < 1:
        raise InputError("--holdout-fraction must be from 0 to below 1; a fifth is written 0.2")


def _print_drops(mined: Mined) -> None:
    outcomes = Counter(each.reason or "kept" for each in mined.verdicts.values())
    say_table(("commits", "outcome"), ((number, why) for why, number in outcomes.most_common()))
    say(f"\nEach commit's outcome: {mined.files.journal_path}")


def _print_tasks(mined: Mined, *, is_rewritten: bool) -> None:
    files, spend = mined.files, mined.files.journal.spend
    say(f"{counted(len(mined.tasks), 'task')}: {files.tasks}")
    flags = ["--tasks-path", str(files.tasks)]
    if mined.holdouts:
        say(f"The newest {len(mined.holdouts)}, as hold-outs: {files.holdouts}")
        flags += ["--holdout-task-ids-file", str(files.holdouts)]
    if spend.calls:
        say(f"Rewriting prompts has taken {spend.usage.total:,} tokens: {dollars(spend.cost_usd)}")
    short = sum(len(str(it.get("prompt")).split()) < _SHORT_WORDS for it in mined.tasks)
    if short and not is_rewritten:
        say(
            f"Prompts of fewer than {_SHORT_WORDS} words: {short}. They may say too little for the "
            "tests. Edit them, or run this again with --model"
        )
    say(f"Next: {command_line('run', *flags, '--dry-run')} --model PROVIDER/NAME")


def _print_why_none(mined: Mined) -> None:
    from ksi.experiments.mining.checking import NO_TEST_MENDED, PASSES_BEFORE

    say("No commit gave a task.")
    newest = {each.reason: each for each in mined.verdicts.values()}
    for verdict in (each for each in newest.values() if each.detail):
        say(f"\n{verdict.subject}: {verdict.reason}\n{indent(verdict.detail, '    ')}")
    if newest.keys() & {NO_TEST_MENDED, PASSES_BEFORE}:
        say(f"\n{_NO_EFFECT}")
