"""Gives every option its checked value, and builds the observers that `--observer` names."""

import os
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

CHOICES: dict[str, Registry[Any]] = {
    "task_source": TASK_SOURCES,
    "evaluator": EVALUATORS,
    "runtime": RUNTIMES,
    "improvement_strategy": STRATEGIES,
}
"""The registry in which each of these options names a spec."""
REGISTRIES = tuple(CHOICES.values())

_OF_EITHER_MODEL = ("model", "base_url", "provider_profile", "context_tokens", "price")
LESSON_CHECK_FLAGS = (
    *_OF_EITHER_MODEL,
    *(f"knowledge_{name}" for name in _OF_EITHER_MODEL),
    *("max_cost_usd", "max_tokens", "sandbox", "container_image", "toolchains"),
)
"""What a check of lessons against their repository obeys."""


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
    values = {name: option.default for name, option in options.items()} | config.flags()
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


def config_with(overrides: Mapping[str, Any]) -> GenerationConfig:
    """The defaults of the command line, with some of them overridden, those of logging included."""
    flags = dict(overrides)
    logging = {name: flags.pop(name) for name in LOGGING_FLAGS.keys() & flags.keys()}
    config = complete(GenerationConfig.from_flags(flags))
    return replace(config, options=config.options | logging)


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
