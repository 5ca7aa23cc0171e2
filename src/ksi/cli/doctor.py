"""`ksi doctor`: whether this machine is ready for a run, and how to mend what is missing."""

import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from itertools import chain

from ksi import cli
from ksi.cli.model_check import Finding, ModelCheck
from ksi.cli.parser import Ignored, add_settings, config_from
from ksi.config.settings import MODEL, GenerationConfig, ModelSettings
from ksi.errors import KsiError, MissingExtraError
from ksi.plugins.loading import load_installed
from ksi.report.terminal import say
from ksi.runtime.registry import RUNTIMES

# Each extra: what needs it, and the modules that it brings.
EXTRAS = {
    "embedded": ("ksi demo", ("xllamacpp", "gguf", "huggingface_hub", "numpy")),
    "vector": ("--require-vector", ("numpy", "onnxruntime", "tokenizers")),
    "parquet": ("A .parquet file", ("pyarrow",)),
    "math": ("--answer-match math", ("math_verify",)),
    "mcp": ("ksi mcp", ("mcp",)),
    "ray": ("--executor ray", ("ray",)),
}
_AGENT_FLAGS = ("runtime", "sandbox", "container_image")


def main(argv: Sequence[str] | None = None) -> int:
    return cli.main(["doctor", *(sys.argv[1:] if argv is None else argv)])


def add_doctor_flags(parser: ArgumentParser) -> None:
    of_runtimes = [option.name for spec in RUNTIMES.specs() for option in spec.options]
    add_settings(parser, groups=[MODEL], also=[*_AGENT_FLAGS, *of_runtimes])
    parser.add_argument(
        "--call", action="store_true", help="try the model with a few calls, for a few cents"
    )
    parser.add_argument("--price", default=SUPPRESS, help="as for a run, to count their cost")
    parser.add_argument("--knowledge-db", action=Ignored, default=SUPPRESS, help=SUPPRESS)


def doctor_command(args: Namespace) -> int:
    flags = {name: value for name, value in vars(args).items() if name != "call"}
    options = config_from(flags).to_args()
    model = _model_calls(options) if args.call else [_model(options)]
    agent = _agent(options) if "runtime" in flags else []
    problems = []
    for each in chain(_sandboxes(), _extras(), _plugins(options), model, agent):
        each.show()
        if each.needed and not each.ok:
            problems.append(each.subject)
    say(f"\nNot ready: {', '.join(problems)}." if problems else "\nReady.")
    return 1 if problems else 0


def _sandboxes() -> Iterator[Finding]:
    from ksi.sandbox.backends import backend_problems

    problems = backend_problems()
    working = [name for name, problem in problems.items() if not problem]
    yield Finding("isolation", bool(working), ", ".join(working) or "set up one of these")
    for name, problem in problems.items():
        yield Finding(name, not problem, problem or "", needed=False)


def _agent(options: Namespace) -> Iterator[Finding]:
    """Installs a command-line agent, and starts it in a sandbox. No call is made."""
    from ksi.attempts.factories import make_runtime
    from ksi.llm.settings import provider_environment
    from ksi.runtime.agents.runtime import CommandLineRuntime
    from ksi.sandbox.backends import sandbox_factory

    try:
        runtime = make_runtime(
            options.runtime, options, provider_environment(ModelSettings.of(options))
        )
        if isinstance(runtime, CommandLineRuntime):
            sandboxes = sandbox_factory(GenerationConfig.from_args(options))
            yield Finding("agent", True, runtime.check_agent(sandboxes))
    except KsiError as error:
        yield Finding("agent", False, str(error))


def _model(options: Namespace) -> Finding:
    """No call is made, so a key is only known to be there."""
    from ksi.llm.build import build_model
    from ksi.llm.hosts import HOSTS
    from ksi.llm.settings import provider_environment

    try:
        settings = provider_environment(ModelSettings.of(options))
        if settings.get("MODEL"):
            name = build_model(ModelSettings.of(options), settings).name
            return Finding("model", True, f"{name} (not called)\nTo try it, add --call.")
    except KsiError as error:
        return Finding("model", False, str(error))
    if keys := [host.key_variable for host in HOSTS.values() if settings.get(host.key_variable)]:
        return Finding("model", True, f"found {', '.join(keys)} (not tried)")
    remedy = (
        "no key. Run: export ANTHROPIC_API_KEY=... (or another host's key)\n"
        "To check a profile or a local model, pass --provider-profile or --model."
    )
    return Finding("model", False, remedy)


def _model_calls(options: Namespace) -> Iterator[Finding]:
    from ksi.llm.build import build_model

    try:
        check = ModelCheck(build_model(ModelSettings.of(options)), options)
    except KsiError as error:
        yield Finding("model", False, str(error))
    else:
        yield from check.findings()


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
