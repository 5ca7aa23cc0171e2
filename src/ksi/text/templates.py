"""Renders the prompt templates that a package keeps in its `prompts` folder."""

import threading
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jinja2 import Environment

# Workers start together, and each would otherwise compile the same template for itself.
_compiling = threading.Lock()


def render(package: str, template: str, /, **variables: object) -> str:
    """Fill `template`. A missing variable is an error, and values are never parsed."""
    with _compiling:
        compiled = _environment(package).get_template(template)
    return compiled.render(**variables).strip()


@cache
def _environment(package: str) -> "Environment":
    import jinja2

    return jinja2.Environment(
        loader=jinja2.PackageLoader(package, "prompts"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
