"""Measures what a model learns, on hold-out tasks, beside controls and GEPA.

  python benchmarks/learning routing --data BANKING77_FOLDER --model PROVIDER/NAME
  python benchmarks/learning rules --model PROVIDER/NAME --seeds 1-3 --arms told,pooled,knowledge

The arms:
  words, vectors   no model: copy the answer of the nearest training row
  none             the model with no memory
  told             the same, but told the rules, or the names of the queues
  a strategy       pooled, knowledge, or any other that `ksi list` shows
  direct-agents-md the model with no memory, given the AGENTS.md that this strategy exports
  gepa             GEPA, with at least the tokens of the strategy that spent most on that seed

Any other flag is one of `ksi run`, and applies to each run. By default a strategy learns for one
generation, and then answers the hold-outs at temperature 0. "Tokens to learn" leaves out all that
was spent on hold-outs. The same command goes on where it stopped, and never pays for a finished arm
again. To measure changed code, name another --out.
"""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import arms
import figures
from arms import Result, Trial
from families import FAMILIES

from ksi.cli.parser import Parser, add_settings
from ksi.config.options import parse_csv
from ksi.errors import InputError, KsiError
from ksi.files.outputs import replacing
from ksi.orchestrator.setup.options import all_options
from ksi.orchestrator.strategy import get_strategy_spec
from ksi.plugins.loading import load_plugins

CONTROLS = {
    "words": lambda trial: arms.nearest(trial, by_vectors=False),
    "vectors": lambda trial: arms.nearest(trial, by_vectors=True),
    "none": lambda trial: arms.without_memory(trial, "none"),
    "told": lambda trial: arms.without_memory(trial, "told", trial.draw.told),
}


def main(argv: list[str]) -> None:
    args, flags = parse(argv)
    # GEPA comes last, since the others decide its budget.
    names = sorted(dict.fromkeys(args.arms), key=lambda name: name == "gepa")
    for name in set(names) - {*CONTROLS, "gepa"}:
        get_strategy_spec(name.removesuffix(arms.AGENTS_MD))
    folder = args.out / args.family
    draws = {seed: FAMILIES[args.family](seed, args.data) for seed in args.seeds}
    check_same_flags(folder / "flags.json", flags)
    results: dict[str, list[Result]] = {name: [] for name in names}
    for seed, draw in draws.items():
        trial = Trial(seed, draw, folder / f"seed-{seed}", flags)
        trial.write_tables()
        for name in names:
            result = result_of(name, trial, args.gepa_tokens)
            results[name].append(result)
            print(
                f"seed {seed}, {name}: {sum(result.solved)} of {len(result.solved)}",
                file=sys.stderr,
            )
    print(figures.markdown(results, args.against))


def parse(argv: list[str]) -> tuple[argparse.Namespace, dict[str, Any]]:
    """The benchmark's own flags, and those of `ksi run`."""
    parser = Parser(prog="python benchmarks/learning", description=__doc__)
    add = parser.add_argument
    add("family", choices=FAMILIES)
    add("--data", type=Path, help="the folder of Banking77's train.csv and test.csv")
    add("--arms", type=parse_csv, default="words,vectors,none,told,pooled,knowledge,gepa")
    add("--seeds", type=seeds, default="1-5", help="as in 1-5 (the default) or 1,4")
    add("--against", default="pooled", help="the arm that the others are compared with")
    add("--gepa-tokens", type=int, default=0, help="give GEPA at least this many for each seed")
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
    options = all_options()
    given = {k: str(v) for k, v in flags.items() if options[k].on_resume not in ("free", "reset")}
    if path.exists() and (kept := json.loads(path.read_text())) != given:
        raise InputError(f"{path.parent} holds results for the flags {kept}; name another --out")
    with replacing(path) as file:
        json.dump(given, file)


def result_of(name: str, trial: Trial, gepa_tokens: int) -> Result:
    suffix = ".result.json"
    kept = {
        path.name.removesuffix(suffix): Result(**json.loads(path.read_text()))
        for path in trial.folder.glob(f"*{suffix}")
    }
    if name == "gepa":
        least = max([gepa_tokens, *(each.learning_tokens for each in kept.values())])
        if not least:
            raise InputError("gepa needs a budget: add a strategy to --arms, or give --gepa-tokens")
        if name in kept and kept[name].learning_tokens >= least:
            return kept[name]
        from gepa_arm import optimised

        result = optimised(trial, least)
    elif name in kept:
        return kept[name]
    elif name.endswith(arms.AGENTS_MD):
        result = arms.from_agents_md(trial, name)
    else:
        result = CONTROLS[name](trial) if name in CONTROLS else arms.with_strategy(trial, name)
    with replacing(trial.folder / f"{name}{suffix}") as file:
        json.dump(asdict(result), file)
    return result


try:
    main(sys.argv[1:])
except KsiError as error:
    sys.exit(f"error: {error}")
