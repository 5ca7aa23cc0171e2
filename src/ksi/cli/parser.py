"""Turns declared options into flags, and reads those from the command line or a config file."""

import argparse
import logging
import os
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from ksi.config.options import Option, parse_bool, parse_csv
from ksi.config.settings import GenerationConfig, declared_options
from ksi.errors import InputError
from ksi.eval.registry import EVALUATORS
from ksi.files.inputs import read_toml, suggest
from ksi.orchestrator.options import CHOICES, all_options, complete
from ksi.orchestrator.strategy import STRATEGIES
from ksi.plugins.loading import load_plugins
from ksi.plugins.registry import Registry
from ksi.runtime.registry import RUNTIMES
from ksi.tasks.registry import TASK_SOURCES

log = logging.getLogger(__name__)

GRADING_PLUGINS = "options of task sources and evaluators"
RUNTIME_PLUGINS, STRATEGY_PLUGINS = "options of runtimes", "options of strategies"
_PLUGIN_GROUPS: list[tuple[str, Registry[Any]]] = [
    (GRADING_PLUGINS, TASK_SOURCES),
    (GRADING_PLUGINS, EVALUATORS),
    (RUNTIME_PLUGINS, RUNTIMES),
    (STRATEGY_PLUGINS, STRATEGIES),
]
_FLAGS_IN_SHORT_HELP = 30
_NUMBERS: dict[object, str] = {int: "a whole number", float: "a number"}
_METAVARS: dict[object, str] = {int: "N", float: "X", Path: "PATH", parse_csv: "A,B"}
# Flags of the original KSI for machinery that this one lacks. Each gets a notice.
_IGNORED_WITH_VALUE = (
    "--categories-json",
    "--container-command",
    "--forum-early-exit-poll-sec",
    "--forum-early-exit-quorum-grace-sec",
    "--forum-early-exit-quorum-pct",
    "--native-memory-max-chars",
    "--native-memory-max-chars-per-file",
    "--native-memory-max-files",
    "--pretask-debug-json",
    "--runtime-db-path",
    "--session-scope",
    "--swebench-harness-grace-sec",
    "--swebench-repos-dir",
    "--wipe-workspace-per-task",
)
_IGNORED_SWITCHES = (
    "--classify",
    "--cross-task-distill-per-target-selection",
    "--cross-task-shared-container",
    "--disable-memory-mcp",
    "--forum-early-exit",
    "--no-runtime-db",
    "--phase1-reflection-enabled",
    "--swebench-pro-use-local-docker",
)


class Parser(argparse.ArgumentParser):
    """Reports a mistake in one line, without the long usage text."""

    def __init__(self, *, prog: str, description: str) -> None:
        super().__init__(
            prog=prog,
            description=description,
            usage="%(prog)s [flags]",
            allow_abbrev=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        self.rare: list[argparse.Action] = []

    @property
    def flags(self) -> Collection[str]:
        return self._option_string_actions

    def shorten_help(self, hidden: Collection[str]) -> None:
        """Add `--help-all`. A long `--help` leaves the options that are `hidden` to that."""
        self.add_argument(
            "--help-all",
            action=_FullHelp,
            nargs=0,
            default=argparse.SUPPRESS,
            help="show every flag and exit",
        )
        is_long = len(self._actions) > _FLAGS_IN_SHORT_HELP
        self.rare = [action for action in self._actions if is_long and action.dest in hidden]

    def format_help(self) -> str:
        if not self.rare:
            return super().format_help()
        formatter = self._get_formatter()
        formatter.add_usage(self.usage, (), ())
        formatter.add_text(self.description)
        for group in self._action_groups:
            formatter.start_section(group.title)
            formatter.add_arguments([it for it in group._group_actions if it not in self.rare])
            formatter.end_section()
        formatter.add_text(f"These are the usual flags. For all of them: {self.prog} --help-all")
        return formatter.format_help()

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments: "):
            flag = message.split()[2].partition("=")[0]
            message += suggest(flag, self.flags)
        raise InputError(f"{message} (see {self.prog} --help)")


class _FullHelp(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *given: Any, **named: Any) -> None:
        print(argparse.ArgumentParser.format_help(parser), end="")
        parser.exit()


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *given: Any, **named: Any) -> None:
        from importlib.metadata import version

        print("ksi", version("ksi"))
        parser.exit()


def take_flag(flag: str, needs: str, arguments: list[str]) -> tuple[list[str], list[str]]:
    """Split the values of one flag from the rest, whose meaning depends on them."""
    values, others = [], []
    remaining = iter(arguments)
    for argument in remaining:
        name, equals, value = argument.partition("=")
        if name == flag:
            values.append(value if equals else next(remaining, ""))
        else:
            others += [argument, *(remaining if argument == "--" else ())]
    if any(not value or value.startswith("-") for value in values):
        raise InputError(f"{flag} needs {needs}")
    return values, others


def as_typed(argument: str) -> str:
    """Where the locale is ASCII, Python leaves the UTF-8 bytes of an argument undecoded."""
    if argument.isascii():
        return argument  # The very object, since argparse knows SUPPRESS by its identity.
    return argument.encode(errors="surrogateescape").decode(errors="surrogateescape")


def add_common_flags(parser: argparse.ArgumentParser) -> None:
    add = partial(parser.add_argument, default=argparse.SUPPRESS)
    add("--version", action=_Version, nargs=0, help="show the version and exit")
    add("--config", metavar="FILE", help="read flags from this TOML file; those given here win")
    add("--plugin", metavar="MODULE_OR_FILE", help=all_options()["plugin"].help)
    levels = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")
    help = f"what to log: {', '.join(levels)} (default: INFO)"
    add("--log-level", type=str.upper, choices=levels, metavar="LEVEL", help=help)
    parser.add_argument("-v", "--verbose", action="store_true", help="log details and tracebacks")


def add_version_flag(parser: argparse.ArgumentParser) -> None:
    help = "an earlier version of the lessons (default: the run's result)"
    parser.add_argument("--lessons-version", metavar="VERSION", help=help)


def add_experiment_flags(parser: argparse.ArgumentParser, *, positional: bool = True) -> None:
    """For commands on a stored experiment: fills `experiment_name` and `knowledge_db_path`."""
    help = "the experiment (default: the latest in this folder)"
    if positional:
        parser.add_argument(
            "experiment_name",
            nargs="?",
            metavar="NAME",
            type=as_typed,
            default=argparse.SUPPRESS,
            help=help,
        )
    parser.add_argument("--experiment-name", metavar="NAME", type=as_typed, help=help)
    parser.add_argument("--knowledge-db-path", metavar="PATH", help="the store that holds it")


def add_task_file(parser: argparse.ArgumentParser) -> None:
    """The tasks as the first argument, which `with_task_file` turns into `tasks_path`."""
    parser.usage = "%(prog)s [FILE] [flags]"
    help = "a task file, or a table of questions and answers (the same as --tasks-path)"
    parser.add_argument("task_file", nargs="?", type=Path, metavar="FILE", help=help)


def with_task_file(args: argparse.Namespace) -> dict[str, Any]:
    flags = dict(vars(args))
    file = flags.pop("task_file", None)
    if file and flags.setdefault("tasks_path", file) != file:
        raise InputError(f"{file} and --tasks-path both name the tasks; give one")
    return flags


def add_settings(
    parser: argparse.ArgumentParser,
    *,
    groups: Collection[str] | None = None,
    also: Collection[str] = (),
    without: Collection[str] = (),
    defaults: dict[str, Any] | None = None,
) -> None:
    """Add the options of `groups`, or all, with those named in `also` and none in `without`.

    Only flags that are given appear in the namespace. `defaults` are those of the command, for
    its help text.
    """
    grouped = [(group, option) for _, group, option in declared_options()]
    for group, registry in _PLUGIN_GROUPS:
        grouped += [(group, option) for spec in registry.specs() for option in spec.options]
    sections: dict[str, Any] = {}
    skipped = {"plugin", *without}
    for group, option in grouped:
        if option.name not in skipped and (
            groups is None or group in groups or option.name in also
        ):
            skipped.add(option.name)  # Several plugins may share one.
            if group not in sections:
                sections[group] = parser.add_argument_group(group)
            default = (defaults or {}).get(option.name, option.default)
            _add_flag(sections[group], option, _help(option, default))
    if groups is None:
        _add_ignored_flags(parser)


def config_from(flags: dict[str, Any]) -> GenerationConfig:
    return complete(GenerationConfig.from_flags(with_task_source(flags)))


def with_task_source(flags: dict[str, Any]) -> dict[str, Any]:
    """Choose the source `table` if the tasks are a table and no source is named."""
    from ksi.tasks.custom import is_table

    if "task_source" not in flags and flags.get("tasks_path") and is_table(flags["tasks_path"]):
        return flags | {"task_source": "table"}
    return flags


def _add_flag(section: Any, option: Option, help: str) -> None:
    common = {"dest": option.name, "default": argparse.SUPPRESS}
    parse = _reporting(option)
    if option.parser is not parse_bool:
        metavar = _METAVARS.get(option.parser, "VALUE")
        section.add_argument(option.flag, type=parse, metavar=metavar, help=help, **common)
        return
    section.add_argument(
        option.flag, type=parse, nargs="?", const=True, metavar="BOOL", help=help, **common
    )
    if len(option.flag_names) > 1:
        negation = f"--no-{option.flag[2:]}"
        help = f"the same as {option.flag} false" if option.default else argparse.SUPPRESS
        section.add_argument(negation, action="store_false", help=help, **common)


def _reporting(option: Option) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if option.name in CHOICES:
                return CHOICES[option.name].get(text).name
            return option.parser(text if option.parser is Path else as_typed(text))
        except ValueError as error:
            numeric = _NUMBERS.get(option.parser)
            problem = f"expected {numeric}: got {text!r}" if numeric else str(error)
            raise argparse.ArgumentTypeError(problem) from error

    return parse


def _help(option: Option, default: Any) -> str:
    choices = CHOICES[option.name].names() if option.name in CHOICES else option.choices
    text = option.help + (f": {', '.join(map(str, choices))}" if choices else "")
    if default not in (None, "") and default is not False and not isinstance(default, list | tuple):
        text = text.partition(" (default: ")[0] + f" (default: {default})"
    return text.replace("%", "%%")


class Ignored(argparse.Action):
    def __call__(self, *given: Any, **named: Any) -> None:
        log.warning("%s has no effect in this implementation", self.option_strings[0])


class _Migration(argparse.Action):
    """There, this flag migrates and does nothing else. Ignoring it would start a paid run."""

    def __call__(self, *given: Any, **named: Any) -> None:
        raise InputError(
            "--migrate-memory: the original's stores cannot be read here, so nothing was done. "
            "Export their knowledge as a bundle there, and pass it as --seed-bundle-path"
        )


def warn_of_ignored_variables() -> None:
    if names := sorted(name for name in os.environ if name.startswith("KSI_")):
        log.warning("these variables have no effect in this implementation: %s", ", ".join(names))


def _add_ignored_flags(parser: argparse.ArgumentParser) -> None:
    hidden = argparse.SUPPRESS
    parser.add_argument("--migrate-memory", action=_Migration, default=hidden, help=hidden)
    for flag in _IGNORED_WITH_VALUE:
        parser.add_argument(flag, action=Ignored, default=hidden, help=hidden)
    for flag in _IGNORED_SWITCHES:
        negation = [] if flag.startswith("--no-") else [f"--no-{flag[2:]}"]
        parser.add_argument(flag, *negation, action=Ignored, nargs="?", default=hidden, help=hidden)


class ConfigFile:
    """`--config FILE`: TOML whose keys are flags. Its relative paths start at its own folder."""

    def __init__(self, path: str) -> None:
        self._path = Path(path).expanduser()
        self._values: dict[str, Any] = {}
        for key, value in read_toml(self._path).items():
            flag = "--" + key.strip().lower().replace("_", "-").lstrip("-")
            if flag in self._values:
                raise InputError(f"{path}: {key} is given twice")
            if isinstance(value, dict):
                raise InputError(f"{path}: remove the heading [{key}]; all keys stand at the top")
            self._values[flag] = value

    def load_plugins(self) -> list[str]:
        named = self._values.pop("--plugin", [])
        return load_plugins(named if isinstance(named, list) else [named], self._path.parent)

    def require_known(self, flags: Collection[str]) -> None:
        known = set(map(_key_of, flags))
        for key in map(_key_of, self._values):
            if key not in known:
                raise InputError(f"{self._path}: unknown key {key!r}{suggest(key, known)}")

    def fill_in(
        self, args: argparse.Namespace, parser: argparse.ArgumentParser, skipped: Collection[str]
    ) -> None:
        """Set what the command line left out. Other commands' keys are passed over."""
        for flag, value in self._values.items():
            action = parser._option_string_actions.get(flag)
            if action is None or action.dest in skipped:
                continue
            if getattr(args, action.dest, action.default) is action.default:
                try:
                    self._apply(action, value, args, parser)
                except (ValueError, RuntimeError, argparse.ArgumentTypeError) as error:
                    raise InputError(f"{self._path}: {action.dest}: {error}") from error

    def _apply(
        self,
        action: argparse.Action,
        value: Any,
        args: argparse.Namespace,
        parser: argparse.ArgumentParser,
    ) -> None:
        if isinstance(value, list) and type(action) is argparse._AppendAction:
            for each in value:
                self._apply(action, each, args, parser)
            return
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        if action.nargs == 0:
            if parse_bool(text):
                action(parser, args, None)
            return
        if action.metavar in ("PATH", "FILE", "DIR"):
            text = str(self._path.parent / Path(text).expanduser())
        parsed: Any = action.type(text) if callable(action.type) else text
        if action.choices and parsed not in action.choices:
            raise InputError(f"expected one of {', '.join(map(str, action.choices))}: got {text!r}")
        action(parser, args, parsed)


def _key_of(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")
