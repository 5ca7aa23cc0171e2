"""Measures what a model learns, on hold-out tasks, beside controls and GEPA.

  python benchmarks/learning development --data FOLDER --model PROVIDER/NAME
  python benchmarks/learning routing,passive --data FOLDER --model PROVIDER/NAME --arms none,tested

FAMILIES are names from families.py, or `development`, `set_aside` or `codes`. The arms:
  none            no memory
  told            told the rule
  few_shot        shown every training task with its answer
  gepa            GEPA
  NAME            a strategy that `ksi list` shows, or one that --plugin adds
  NAME+verbatim   the same, with --verbatim-examples

Any other flag is one of `ksi run`, and applies to each run. Tokens are all that is read and
written to learn, first attempts included. The same command goes on where it stopped, and pays for
nothing twice. To measure changed code, name another --out.
"""

import argparse
import json
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import families
import figures
from arms import Job, curve_of

from ksi.cli.parser import Parser, add_settings
from ksi.config.options import parse_csv
from ksi.errors import InputError, KsiError
from ksi.files.outputs import replacing
from ksi.orchestrator.options import all_options
from ksi.plugins.loading import load_plugins

GROUPS = {
    "development": families.DEVELOPMENT,
    "set_aside": families.SET_ASIDE,
    "codes": families.CODES,
}


def main(argv: list[str]) -> None:
    args, flags = parse(argv)
    names = [name for given in args.families for name in GROUPS.get(given, [given])]
    if unknown := set(names) - set(families.FAMILIES):
        raise InputError(f"no family {min(unknown)!r}; there are: {', '.join(families.FAMILIES)}")
    check_same_flags(args.out / "flags.json", flags | {"budget": args.budget})
    jobs, budgets = {}, {}
    for family, seed in product(names, args.seeds):
        draw = families.draw(family, seed, args.data)
        budgets[family] = int(draw.tokens * args.budget)
        for arm in args.arms:
            store = args.out / family / f"{arm}-{seed}"
            jobs[arm, family, seed] = Job(arm, seed, draw, budgets[family], store, flags)
    results: dict[str, dict] = {arm: {} for arm in args.arms}
    with ProcessPoolExecutor(args.jobs, get_context("fork")) as pool:
        for (arm, family, seed), curve in zip(jobs, pool.map(curve_of, jobs.values()), strict=True):
            results[arm][family, seed] = curve
            print(f"{family}, seed {seed}, {arm}: {curve[-1].solved:.0%}", file=sys.stderr)
    print(figures.markdown(results, budgets, args.against))


def parse(argv: list[str]) -> tuple[argparse.Namespace, dict[str, Any]]:
    """The benchmark's own flags, and those of `ksi run`."""
    parser = Parser(prog="python benchmarks/learning", description=__doc__)
    add = parser.add_argument
    add("families", type=parse_csv)
    add("--data", type=Path, required=True, help="the folder of the public data")
    add("--arms", type=parse_csv, default="none,told,few_shot,gepa,tested,tested+verbatim")
    add("--seeds", type=seeds, default="1-3", help="as in 1-3 (the default) or 1,4")
    add("--against", default="gepa", help="the arm that the others are compared with")
    add("--budget", type=float, default=1.0, help="a multiple of each family's budget of tokens")
    add("--jobs", type=int, default=1, help="arms that run at a time")
    add("--out", type=Path, default="runtime_state/learning", help="keeps stores and results")
    add("--plugin", action="append", default=[], help="a module or file that adds a strategy")
    args, rest = parser.parse_known_args(argv)
    load_plugins(args.plugin)
    run_parser = Parser(prog="ksi run", description="")
    add_settings(run_parser)
    return args, vars(run_parser.parse_args(rest))


def seeds(text: str) -> list[int]:
    ranges = [part.split("-") for part in parse_csv(text)]
    if numbers := [n for ends in ranges for n in range(int(ends[0]), int(ends[-1]) + 1)]:
        return list(dict.fromkeys(numbers))
    raise ValueError(text)


def check_same_flags(path: Path, flags: dict[str, Any]) -> None:
    """Results of other settings must not end up in one table. Caps and the like may change."""
    free = {name for name, each in all_options().items() if each.on_resume in ("free", "reset")}
    given = {name: str(value) for name, value in flags.items() if name not in free}
    if path.exists() and (kept := json.loads(path.read_text())) != given:
        raise InputError(f"{path.parent} holds results for the flags {kept}; name another --out")
    with replacing(path) as file:
        json.dump(given, file)


try:
    main(sys.argv[1:])
except KsiError as error:
    sys.exit(f"error: {error}")
