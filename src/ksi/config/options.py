"""An option is declared once; flags, overrides and stored configuration derive from that."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ksi.errors import InputError

LOGGING_FLAGS = {"log_level": "INFO", "verbose": False}

_TRUE = ("1", "true", "yes", "on")
_FALSE = ("0", "false", "no", "off")


@dataclass(frozen=True)
class Option:
    """A setting named `my_threshold`, whose flag is `--my-threshold`.

    `type` parses the flag's text, and defaults to the type of `default`. Use `pathlib.Path`
    for a file: factories then receive an absolute path, as text.
    """

    name: str
    default: Any = None
    help: str = ""
    type: Callable[[str], Any] | None = None
    choices: tuple[str, ...] = ()
    minimum: float | None = None
    on_resume: Literal["recorded", "free", "reset", "regrade", "fixed"] = "recorded"
    """What a resumed run does with another value than the stored one.

    `recorded`: it warns, and records the change. `free`: the value has no bearing on results.
    `reset`: the stored value is not even taken over. `regrade`: only `ksi regrade` may change it.
    `fixed`: the change is refused, since old and new results would not mean the same.
    """
    common: bool = False
    """Most runs need it, so `ksi run --help` shows it."""
    private: bool = False
    """The path that it names is hidden from agents."""
    output: bool = False
    """The run writes to the path that it names."""

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.isidentifier()):
            raise InputError(f"an option is named like my_threshold, not {self.name!r}")

    @property
    def flag(self) -> str:
        return flag_of(self.name)

    @property
    def parser(self) -> Callable[[str], Any]:
        parser = self.type or (str if self.default is None else type(self.default))
        return _PARSERS.get(parser, parser)

    @property
    def flag_names(self) -> set[str]:
        """The option's name, and that of its negation if it has one."""
        negated = self.parser is parse_bool and not self.name.startswith("no_")
        return {self.name, f"no_{self.name}"} if negated else {self.name}

    def agrees_with(self, other: "Option") -> bool:
        return (self.name, self.default, self.parser) == (other.name, other.default, other.parser)

    def check(self, value: Any, called: str = "") -> None:
        """Raise `InputError` for a wrong value. The message calls it `called`, or by its flag."""
        called = called or self.flag
        if value is None and self.default is None:
            return
        if self.choices and value not in self.choices:
            choices = ", ".join(map(str, self.choices))
            raise InputError(f"{called} must be one of {choices}: got {value!r}")
        if self.parser is parse_bool and value not in (True, False):
            raise InputError(f"{called} must be True or False: got {value!r}")
        if self.parser is Path and not isinstance(value, str | Path):
            raise InputError(f"{called} must be a path: got {value!r}")
        if self.parser is int and not isinstance(value, int):
            raise InputError(f"{called} must be a whole number: got {value!r}")
        if self.parser is float and not (isinstance(value, int | float) and math.isfinite(value)):
            raise InputError(f"{called} must be a finite number: got {value!r}")
        if self.minimum is not None and value < self.minimum:
            raise InputError(f"{called} must be at least {self.minimum}: got {value!r}")


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def parse_bool(text: str) -> bool:
    word = text.strip().lower()
    if word not in _TRUE + _FALSE:
        raise InputError(f"expected one of {', '.join(_TRUE + _FALSE)}: got {text!r}")
    return word in _TRUE


def parse_csv(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


_PARSERS: dict[object, Callable[[str], Any]] = {
    bool: parse_bool,
    list: parse_csv,
    tuple: parse_csv,
    type(Path()): Path,
}
