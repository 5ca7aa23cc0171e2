"""`ksi init`: the files that a first experiment needs."""

import shlex
from argparse import ArgumentParser, Namespace
from importlib.resources import files
from pathlib import Path

from ksi.files.outputs import check_writable, replacing
from ksi.report.terminal import say

_FILES = {
    "tasks.jsonl": "two sample tasks, to replace with yours",
    "provider.env": "the model and its key",
    "ksi.toml": "the flags, for --config",
}
_IGNORED = ("provider.env", "runtime_state/")


def add_arguments(parser: ArgumentParser) -> None:
    help = "where to write them (default: here)"
    parser.add_argument("folder", nargs="?", default=".", metavar="DIR", help=help)


def execute(args: Namespace) -> int:
    folder = Path(args.folder).expanduser()
    for name, purpose in _FILES.items():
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
