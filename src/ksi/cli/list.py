"""`ksi list`: what is registered, and by which package."""

from argparse import ArgumentParser, Namespace

from ksi.orchestrator.setup.options import REGISTRIES
from ksi.report.terminal import say


def add_arguments(parser: ArgumentParser) -> None:
    """It has only the flags that every command has."""


def execute(args: Namespace) -> int:
    for registry in REGISTRIES:
        say(f"{registry.seam}:")
        for spec in registry.specs():
            aliases = registry.aliases_of(spec)
            also = f" (also {', '.join(aliases)})" if aliases else ""
            say(f"  {spec.name:18} {registry.package_of(spec):12} {spec.description}{also}")
    return 0
