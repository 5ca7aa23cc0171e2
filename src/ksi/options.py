"""An option is declared once; flags, overrides and stored configuration derive from that."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ksi.errors import InputError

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

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def parser(self) -> Callable[[str], Any]:
        parser = self.type or (str if self.default is None else type(self.default))
        return parse_bool if parser is bool else parser

    def check(self, value: Any) -> None:
        if value is None and self.default is None:
            return
        if self.choices and value not in self.choices:
            raise InputError(f"{self.flag} must be one of {', '.join(self.choices)}: got {value!r}")
        if self.parser is int and not isinstance(value, int):
            raise InputError(f"{self.flag} must be a whole number: got {value!r}")
        if self.parser is float and not (isinstance(value, int | float) and math.isfinite(value)):
            raise InputError(f"{self.flag} must be a finite number: got {value!r}")
        if self.minimum is not None and value < self.minimum:
            raise InputError(f"{self.flag} must be at least {self.minimum}: got {value!r}")


def parse_bool(text: str) -> bool:
    word = text.strip().lower()
    if word not in _TRUE + _FALSE:
        raise InputError(f"expected one of {', '.join(_TRUE + _FALSE)}: got {text!r}")
    return word in _TRUE


def parse_csv(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
