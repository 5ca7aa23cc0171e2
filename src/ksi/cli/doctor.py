"""`ksi doctor`: whether this machine is ready for a run, and how to mend what is missing."""

import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from textwrap import indent

from ksi import cli
from ksi.cli.ignored_flags import Ignored
from ksi.cli.parser import add_run_flags, config_from
from ksi.cli.terminal import say
from ksi.config import MODEL
from ksi.errors import KsiError, MissingExtraError
from ksi.plugins import load_installed

# Each extra: what needs it, and the modules that it brings.
EXTRAS = {
    "embedded": ("ksi demo", ("xllamacpp", "gguf", "huggingface_hub", "numpy")),
    "vector": ("--require-vector", ("sqlite_vec", "apsw", "onnxruntime", "tokenizers")),
    "parquet": ("A .parquet file", ("pyarrow",)),
    "mcp": ("ksi mcp", ("mcp",)),
    "ray": ("--executor ray", ("ray",)),
}


@dataclass(frozen=True)
class Finding:
    """If something is not `ok`, `detail` holds the remedy. Only what is `needed` bars a run."""

    subject: str
    ok: bool
    detail: str = ""
    needed: bool = True


def main(argv: Sequence[str] | None = None) -> int:
    return cli.main(["doctor", *(sys.argv[1:] if argv is None else argv)])


def add_arguments(parser: ArgumentParser) -> None:
    add_run_flags(parser, groups=[MODEL])
    parser.add_argument("--knowledge-db", action=Ignored, default=SUPPRESS, help=SUPPRESS)


def execute(args: Namespace) -> int:
    options = config_from(vars(args)).to_args()
    findings = [*_sandboxes(), _model(options), *_extras(), *_plugins(options)]
    for each in findings:
        mark = "ok" if each.ok else "PROBLEM" if each.needed else "optional"
        first, _, rest = each.detail.partition("\n")
        say(f"{mark:9}{each.subject}" + (f": {first}" if first else ""))
        if rest:
            say(indent(rest, " " * 11))
    problems = [each.subject for each in findings if each.needed and not each.ok]
    say(f"\nNot ready: {', '.join(problems)}." if problems else "\nReady.")
    return 1 if problems else 0


def _sandboxes() -> Iterator[Finding]:
    from ksi.sandbox.backends import backend_problems

    problems = backend_problems()
    working = [name for name, problem in problems.items() if not problem]
    yield Finding("isolation", bool(working), ", ".join(working) or "set up one of these")
    for name, problem in problems.items():
        yield Finding(name, not problem, problem or "", needed=False)


def _model(options: Namespace) -> Finding:
    """No call is made, so a key is only known to be there."""
    from ksi.llm.build import model_from_env
    from ksi.llm.settings import HOSTED_PROVIDERS, key_variable, provider_environment

    try:
        settings = provider_environment(options)
        if settings.get("MODEL"):
            return Finding("model", True, f"{model_from_env(settings, options).name} (not called)")
    except KsiError as error:
        return Finding("model", False, str(error))
    if keys := [name for name in map(key_variable, HOSTED_PROVIDERS) if settings.get(name)]:
        return Finding("model", True, f"found {', '.join(keys)} (not tried)")
    remedy = (
        "no key. Run: export ANTHROPIC_API_KEY=... (or OPENAI_API_KEY)\n"
        "To check a profile or a local model, pass --provider-profile or --model."
    )
    return Finding("model", False, remedy)


def _extras() -> Iterator[Finding]:
    for extra, (feature, modules) in EXTRAS.items():
        present = all(map(find_spec, modules))
        remedy = "" if present else str(MissingExtraError.needed_by(feature, extra))
        yield Finding(f"extra {extra}", present, remedy, needed=False)


def _plugins(options: Namespace) -> Iterator[Finding]:
    for package, fault in load_installed().items():
        remedy = fault and f"{fault}\nMend it, or run: pip uninstall {package}"
        yield Finding(f"plugin {package}", not fault, remedy)
    for plugin in options.plugin:
        yield Finding(f"plugin {plugin}", True)
