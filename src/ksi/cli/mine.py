"""`ksi mine`: makes tasks from a repository's history, and from its present code."""

import math
import os
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from textwrap import indent

from ksi.cli.parser import add_settings, config_from
from ksi.errors import InputError, RunStopped
from ksi.experiments.mining.checking import NO_TEST_MENDED, NOT_TESTED, PASSES_BEFORE
from ksi.experiments.mining.journal import Outcome
from ksi.experiments.mining.mine import USUAL_SEEDS, Mined, MiningOptions, mine
from ksi.llm.settings import MODEL_FLAGS
from ksi.report.compare.interval import detectable_points
from ksi.report.terminal import TYPED, command_line, how_to_go_on, say, say_table
from ksi.text import counted, dollars

_RUN_FLAGS = (
    *MODEL_FLAGS,
    *("max_cost_usd", "max_tokens", "max_concurrent_tasks"),
    *("sandbox", "container_image", "toolchains", "allow_network"),
)
_DEFAULTS = {"max_concurrent_tasks": os.cpu_count() or 1}
_NO_EFFECT = (
    "If nothing changes a test's result, the tests may be importing an installed copy of the code. "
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
    add(
        "--lint-command",
        metavar="CMD",
        help="for the lessons to name, if it passes in the sandbox (default: the project's linter)",
    )
    add(
        "--at-head",
        action="store_true",
        help="make tasks from today's code, by undoing old fixes and removing functions' bodies "
        "(default: only if the commits give too few tasks for a verdict)",
    )
    add(
        "--max-tasks",
        type=int,
        metavar="N",
        help="stop when the file has N tasks (default: all commits, or 60 with today's code)",
    )
    add(
        "--exclude",
        action="append",
        default=[],
        metavar="GLOB",
        help="remove none of today's code from these files, such as those that the setup runs",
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
        help="propose this share of the tasks as hold-outs (default: 0.3)",
    )
    add_settings(parser, groups=(), also=_RUN_FLAGS, defaults=_DEFAULTS)


def mine_ignores_in_config(args: Namespace) -> set[str]:
    """A run's model is no request to pay for rewritten prompts, and its limits are its own."""
    return {"model", "max_concurrent_tasks", "max_tasks"}


def mine_command(args: Namespace) -> int:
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
        args.at_head,
        args.max_tasks,
        args.exclude,
        args.lint_command,
    )
    flags = {name: value for name, value in vars(args).items() if name in _RUN_FLAGS}
    try:
        mined = mine(options, config_from(_DEFAULTS | flags))
    except (RunStopped, KeyboardInterrupt) as error:
        error.add_note(how_to_go_on(TYPED.get(), error))
        raise
    _print_drops(mined)
    if mined.tasks:
        _print_tasks(mined)
    else:
        _print_why_none(mined)
    return 0 if mined.tasks else 1


def _check(args: Namespace) -> None:
    if not args.test_command.strip():
        raise InputError("--test-command must not be empty")
    for flag, number in (("--max-commits", args.max_commits), ("--max-tasks", args.max_tasks)):
        if number is not None and number < 1:
            raise InputError(f"{flag} must be at least 1: got {number}")
    if not 0 < args.test_timeout_sec < math.inf:
        raise InputError(f"--test-timeout-sec must be above 0: got {args.test_timeout_sec:g}")
    if not 0 <= args.holdout_fraction < 1:
        raise InputError("--holdout-fraction must be from 0 to below 1; a fifth is written 0.2")


def _print_drops(mined: Mined) -> None:
    for heading, outcomes in (("commits", mined.commits), ("at head", mined.at_head)):
        if reasons := Counter(each.reason or "kept" for each in outcomes):
            say_table((heading, "outcome"), ((number, it) for it, number in reasons.most_common()))
            say("")
    say(f"Each outcome: {mined.files.journal_path}")


def _print_tasks(mined: Mined) -> None:
    files, spend = mined.files, mined.files.journal.spend
    if not any(it.task for it in mined.at_head):
        _print_failures(mined.at_head[-1:])
    say(f"{counted(len(mined.tasks), 'task')}: {files.tasks}")
    if mined.holdouts:
        say(f"{len(mined.holdouts)} of them, as hold-outs: {files.holdouts}")
        _print_power(len(mined.holdouts))
    if commands := files.journal.commands:
        say("Seen to work:")
        for purpose, command in commands.items():
            say(f"  {purpose}: {command}")
    if spend.calls:
        say(f"Rewriting prompts has taken {spend.usage.total:,} tokens: {dollars(spend.cost_usd)}")
    flags = ["--tasks-path", str(files.tasks), "--improvement-strategy", "tested", "--dry-run"]
    say(f"Next: {command_line('run', *flags)} --model PROVIDER/NAME")


def _print_power(holdouts: int) -> None:
    if points := detectable_points(holdouts, USUAL_SEEDS):
        say(f"With {USUAL_SEEDS} seeds, they can detect a change of {points} points in solve rate.")
    else:
        say("They are too few for any verdict on the solve rate.")
    say("For more tasks, add --at-head and raise --max-tasks, or raise --max-commits.")


def _print_why_none(mined: Mined) -> None:
    say("No candidate gave a task.")
    newest = {each.reason: each for each in (*mined.commits, *mined.at_head)}
    _print_failures(newest.values())
    if newest.keys() & {NO_TEST_MENDED, NOT_TESTED, PASSES_BEFORE}:
        say(f"\n{_NO_EFFECT}")


def _print_failures(outcomes: Iterable[Outcome]) -> None:
    for each in (it for it in outcomes if it.detail):
        say(f"\n{each.subject}: {each.reason}\n{indent(each.detail, '    ')}")
