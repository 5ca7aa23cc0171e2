"""Gives every option its checked value, and builds the observers that `--observer` names."""

import os
from argparse import Namespace
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ksi.config.options import LOGGING_FLAGS, Option
from ksi.config.settings import GenerationConfig, declared_options
from ksi.errors import PluginError, UnknownOptionError
from ksi.eval.registry import EVALUATORS
from ksi.files.inputs import suggest
from ksi.orchestrator.strategy import STRATEGIES
from ksi.plugins.calling import blaming
from ksi.plugins.loading import load_module
from ksi.plugins.registry import Registry
from ksi.runtime.registry import RUNTIMES
from ksi.tasks.registry import TASK_SOURCES

REGISTRIES: tuple[Registry[Any], ...] = (TASK_SOURCES, EVALUATORS, RUNTIMES, STRATEGIES)


def plugin_options() -> dict[str, Option]:
    """The options that registered specs declare. Several specs may share one."""
    specs = [spec for registry in REGISTRIES for spec in registry.specs()]
    return {option.name: option for spec in specs for option in spec.options}


def all_options() -> dict[str, Option]:
    return plugin_options() | {option.name: option for _, _, option in declared_options()}


def rare_options() -> set[str]:
    """Return the options that a short `--help` leaves out. A plugin's own are never among them."""
    added = [spec for it in REGISTRIES for spec in it.specs() if it.package_of(spec) != "ksi"]
    wanted = {"plugin", *(option.name for spec in added for option in spec.options)}
    return {name for name, option in all_options().items() if not option.common} - wanted


def complete(config: GenerationConfig, working_dir: str | Path = ".") -> GenerationConfig:
    """A copy in which every option has a checked value, and every path is absolute."""
    options = all_options()
    values = {name: option.default for name, option in options.items()} | vars(config.to_args())
    if misplaced := [
        option.name for _, _, option in declared_options() if option.name in config.options
    ]:
        raise UnknownOptionError(f"{misplaced[0]!r} is a field of the config, not one of `options`")
    for name, value in values.items():
        if name not in options:
            raise UnknownOptionError(f"unknown option {name!r}{suggest(name, options)}")
        if name in config.options:
            options[name].check(value)
        if options[name].parser is Path and value:
            values[name] = str(Path(working_dir, os.path.expanduser(value)).absolute())  # noqa: PTH111 (Path's raises on ~typo)
    values["observer"] = located(config.observer, working_dir)
    return replace(GenerationConfig.from_flags(values), num_agents=config.num_agents)


def args_with(overrides: Mapping[str, Any]) -> Namespace:
    """The defaults of the command line, with some of them overridden."""
    flags = dict(overrides)
    logging = {name: flags.pop(name, default) for name, default in LOGGING_FLAGS.items()}
    return Namespace(**vars(complete(GenerationConfig.from_flags(flags)).to_args()), **logging)


def named_files(args: Mapping[str, Any]) -> dict[Path, str]:
    """The paths that a run's options name, and what each is."""
    options = all_options()
    plugins = {Path(each): "a plugin" for each in args.get("plugin") or () if each.endswith(".py")}
    return plugins | {
        Path(value): f"what {options[name].flag} names"
        for name, value in args.items()
        if value and name in options and options[name].parser is Path
    }


def located(names: Iterable[str], working_dir: str | Path) -> list[str]:
    """The same names with every file's path made absolute, for a run resumed elsewhere."""
    return [f"{load_module(_parts(n)[0], working_dir)[0]}:{_parts(n)[1]}" for n in names]


def build_observer(name: str) -> object:
    """Load the observer `MODULE:ATTRIBUTE` or `FILE.py:ATTRIBUTE`, or call what makes it."""
    where, attribute = _parts(name)
    _, module = load_module(where)
    if not hasattr(module, attribute):
        raise PluginError(
            f"--observer: {where} has no {attribute!r}{suggest(attribute, dir(module))}"
        )
    observer = getattr(module, attribute)
    if isinstance(observer, type) or (callable(observer) and not _listens(observer)):
        with blaming(f"making the observer {name}"):
            observer = observer()
    return checked_observer(observer)


def checked_observer(observer: object) -> object:
    if isinstance(observer, type) or not _listens(observer):
        raise PluginError(
            "an observer must be an object with a method such as on_metrics(generation, metrics): "
            f"got {observer!r:.80}"
        )
    return observer


def _listens(observer: object) -> bool:
    return any(name.startswith("on_") for name in dir(observer))


def _parts(name: str) -> tuple[str, str]:
    where, _, attribute = name.rpartition(":")
    if not (where and attribute.isidentifier()):
        raise PluginError(f"--observer must be MODULE:NAME or FILE.py:NAME: got {name!r}")
    return where, attribute
