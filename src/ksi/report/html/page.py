"""Assembles the page: its style, its script, and data that is unpacked on use."""

import base64
import gzip
import hashlib
import json
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from ksi.files.outputs import replacing
from ksi.memory.store import Experiment
from ksi.report.html.data import chunks_of, index_of
from ksi.text.redaction import scrub_data

_STYLES = ("base", "overview", "details")
_HELPERS = ("dom", "data", "place", "marks", "curves", "grid", "verdict")
_PAGES = ("overview", "attempt", "lessons", "trials", "forum", "search")


def write_report(
    experiment: Experiment,
    path: Path,
    controls: Mapping[str, Experiment],
    *,
    show_hidden: bool = False,
    by: Sequence[str] = (),
    version: str | None = None,
) -> None:
    style = "\n".join(_asset(f"{name}.css") for name in _STYLES)
    script = "\n".join(_asset(f"{name}.js") for name in (*_HELPERS, *_PAGES, "app"))
    template = jinja2.Template(
        _asset("page.html"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    with replacing(path, private=True) as file, experiment.database.transaction():
        index = index_of(experiment, controls, show_hidden=show_hidden, by=by, version=version)
        chunks = chunks_of(experiment, show_hidden=show_hidden)
        page = template.generate(
            name=experiment.name,
            style=style,
            script=script,
            style_hash=_hash(style),
            script_hash=_hash(script),
            index=_json(scrub_data(index)).replace("<", "\\u003c"),  # Only `<` can end a script.
            chunks=((name, _packed(scrub_data(value))) for name, value in chunks),
        )
        file.writelines(page)


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _packed(value: Any) -> str:
    """Base64 holds no character that HTML gives a meaning to."""
    return base64.b64encode(gzip.compress(_json(value).encode(), 6, mtime=0)).decode()


def _json(value: Any) -> str:
    text = json.dumps(value, separators=(",", ":"))
    if "NaN" in text or "Infinity" in text:  # A browser's JSON has neither.
        text = json.dumps(json.loads(text, parse_constant=str))
    return text
