"""The first steps: `ksi demo`, `init` and `list`."""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, Namespace
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ksi.cli.parser import add_settings, config_from
from ksi.cli.run import run_experiment, with_stored_flags
from ksi.demo import RUN_DEFAULTS, SMALL_MODEL_DEFAULTS
from ksi.files.outputs import check_writable, replacing
from ksi.llm.hosts import HOSTS
from ksi.llm.settings import split_model
from ksi.orchestrator.options import REGISTRIES
from ksi.report.terminal import command_line, say

if TYPE_CHECKING:
    from ksi.memory.store import Experiment


_STARTER_FILES = {
    "tasks.jsonl": "two sample tasks, to replace with yours",
    "provider.env": "the model and its key",
    "ksi.toml": "the flags, for --config",
}
_IGNORED = ("provider.env", "runtime_state/")


def add_demo_flags(parser: ArgumentParser) -> None:
    add_settings(parser, defaults=RUN_DEFAULTS | SMALL_MODEL_DEFAULTS)


def demo_command(args: Namespace) -> int:
    flags = with_stored_flags(vars(args), str(RUN_DEFAULTS["experiment_name"]))
    return run_experiment(config_from(with_demo_defaults(flags)), _print_ending)


def with_demo_defaults(flags: dict[str, Any]) -> dict[str, Any]:
    if flags.get("holdout_fraction"):
        flags = {"holdout_task_ids": []} | flags
    if flags.get("provider_profile"):
        return RUN_DEFAULTS | {"model": None} | flags
    provider, _ = split_model(flags.get("model") or "")
    # A server that only its user can name most often runs a small model on this machine.
    hosted = provider in HOSTS and (HOSTS[provider].default_url or HOSTS[provider].key_page)
    return RUN_DEFAULTS | ({} if hosted else SMALL_MODEL_DEFAULTS) | flags


def _print_ending(experiment: Experiment) -> None:
    """What was learned, what that gained, and the next step."""
    from ksi.report.verdict import run_verdict

    lessons = [lesson for lesson in experiment.lessons.active() if lesson.task_id is None]
    if lessons:
        say("\nWhat it learned:")
    for lesson in lessons:
        say(f"- {lesson.text}")
    say(f"\n{run_verdict(experiment).text(details=False)}")
    say("\n`ksi report` shows each attempt in a browser, and `ksi export` writes the lessons out.")
    say(f"To start on your own tasks, run:\n  {command_line('init', 'my-experiment')}")


def add_init_flags(parser: ArgumentParser) -> None:
    help = "where to write them (default: here)"
    parser.add_argument("folder", nargs="?", default=".", metavar="DIR", help=help)


def init_command(args: Namespace) -> int:
    folder = Path(args.folder).expanduser()
    for name, purpose in _STARTER_FILES.items():
        if (folder / name).exists():
            say(f"kept    {folder / name}, which is there already")
            continue
        with replacing(folder / name) as file:
            file.write(files("ksi.cli").joinpath("starter", name).read_text(encoding="utf-8"))
        if name in _IGNORED:
            (folder / name).chmod(0o600)
        say(f"wrote   {folder / name}: {purpose}")
    _keep_out_of_git(folder / ".gitignore")
    say(f"\nPut your key into {folder / 'provider.env'}. Then:")
    if folder != Path():
        say(f"  cd {shlex.quote(str(folder))}")
    for command in ("doctor", "validate", "run --dry-run", "run"):
        say(f"  ksi {command} --config ksi.toml")
    return 0


def _keep_out_of_git(path: Path) -> None:
    check_writable(path)
    old = path.read_bytes() if path.exists() else b""
    if missing := [name for name in _IGNORED if name.encode() not in old.split()]:
        lines = [""] if old and not old.endswith(b"\n") else []
        with path.open("a") as file:
            file.write("\n".join([*lines, *missing, ""]))
        say(f"added   {' and '.join(missing)} to {path}")


def list_command(args: Namespace) -> int:
    for registry in REGISTRIES:
        say(f"{registry.seam}:")
        for spec in registry.specs():
            aliases = registry.aliases_of(spec)
            also = f" (also {', '.join(aliases)})" if aliases else ""
            say(f"  {spec.name:18} {registry.package_of(spec):12} {spec.description}{also}")
    return 0
