"""`--config FILE`: flags kept in a TOML file, for all commands."""

import argparse
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ksi.config.options import parse_bool
from ksi.errors import InputError
from ksi.files.inputs import read_toml, suggest
from ksi.plugins.loading import load_plugins


class ConfigFile:
    """Its keys are flags. Relative paths in it start at its own folder."""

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
