"""Messages name settings by their flags. A Python caller gets them with its keywords instead."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

from ksi.config.options import parse_bool
from ksi.errors import KsiError
from ksi.orchestrator.options import CHOICES, all_options

# Commands, quotations and indented output are matched first, so that they stay as they are.
_FLAG = re.compile(
    r"`[^`\n]*`|(?<!\w)'[^'\n]*'|^  .*"
    r"|(?<![\w-])--(?P<flag>[a-z][a-z-]*)(?P<next> (?!--)[\w/,.]*\w)?",
    re.MULTILINE,
)
_renamed: ContextVar[Mapping[str, str] | None] = ContextVar("renamed", default=None)


@contextmanager
def naming_keywords(**renamed: str) -> Iterator[None]:
    """Reword the block's errors and warnings. `renamed` has keywords unlike their flags."""
    _reword_log_records()
    token = _renamed.set(renamed)
    try:
        yield
    except KsiError as error:
        error.args = tuple(in_callers_terms(it) if isinstance(it, str) else it for it in error.args)
        raise
    finally:
        _renamed.reset(token)


def in_callers_terms(message: str) -> str:
    """Under `naming_keywords`, turn `--sandbox local` into `sandbox="local"`, and so on."""
    renamed = _renamed.get()
    return message if renamed is None else _FLAG.sub(partial(_as_keyword, renamed), message)


def _as_keyword(renamed: Mapping[str, str], found: re.Match[str]) -> str:
    name, following = (found["flag"] or "").replace("-", "_"), found["next"] or ""
    option = next((it for it in all_options().values() if name in it.flag_names), None)
    if option is None:
        return found[0]
    keyword, word = renamed.get(option.name, option.name), following.strip()
    if option.parser is parse_bool and word not in ("must", "was"):
        return f"{keyword}={name == option.name}{following}"
    if option.parser in (int, float) and (word[:1].isdigit() or word.isupper()):
        return f"{keyword}={word}"
    if word.isupper() or word in (CHOICES[name].names() if name in CHOICES else option.choices):
        return f'{keyword}="{word}"'
    return keyword + following


@cache
def _reword_log_records() -> None:
    """A filter on the logger `ksi` would not see the records of the loggers below it."""
    make_record = logging.getLogRecordFactory()

    def make_reworded(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if _renamed.get() is not None and (record.name or "").startswith("ksi."):
            record.msg, record.args = in_callers_terms(record.getMessage()), ()
        return record

    logging.setLogRecordFactory(make_reworded)
