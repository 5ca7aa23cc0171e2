"""Renders the prompt templates that a package keeps in its `prompts` folder, or a user's own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from ksi.errors import InputError, RunStopped

if TYPE_CHECKING:
    from jinja2 import Environment

Replacements = tuple[tuple[str, str], ...]
"""The name of each replaced template, such as `knowledge/distil.system.j2`, with its new text."""

_replacements: ContextVar[Replacements] = ContextVar("replacements", default=())
# Workers start together, and each would otherwise compile the same template for itself.
_compiling = threading.Lock()


class PromptError(InputError, RunStopped):
    """A user's template cannot be filled, so every call that needs it would fail."""


def render(package: str, template: str, /, **variables: object) -> str:
    """Fill `template`. A missing variable is an error, and values are never parsed."""
    folder = package.rpartition(".")[2] + "/"
    own = tuple(each for each in _replacements.get() if each[0].startswith(folder))
    with _compiling:
        compiled = _environment(package, own).get_template(template)
    try:
        return compiled.render(**variables).strip()
    except Exception as error:
        if not own:
            raise
        raise PromptError(
            f"--prompts-dir: {folder}{template} cannot be filled: {error}. "
            f"Its variables are {', '.join(variables) or 'none'}"
        ) from error


def built_in_prompts() -> dict[str, Path]:
    """Return the file of each of KSI's templates, by the name under which it is replaced."""
    files = sorted(Path(__file__).parents[1].glob("**/prompts/*.j2"))
    return {f"{file.parents[1].name}/{file.name}": file for file in files}


def syntax_error(template: str) -> str | None:
    import jinja2

    try:
        jinja2.Environment().from_string(template)
    except jinja2.TemplateSyntaxError as error:
        return f"line {error.lineno}: {error}"
    return None


def current_replacements() -> Replacements:
    return _replacements.get()


@contextmanager
def replacing_prompts(replacements: Replacements) -> Iterator[None]:
    """Use these templates in the block, and on the threads that copy its context."""
    before = _replacements.get()
    _replacements.set(replacements)
    try:
        yield
    finally:
        _replacements.set(before)


@cache
def _environment(package: str, replacements: Replacements) -> "Environment":
    import jinja2

    own = jinja2.DictLoader({name.partition("/")[2]: text for name, text in replacements})
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader([own, jinja2.PackageLoader(package, "prompts")]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
