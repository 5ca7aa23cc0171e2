"""Fits pydantic's JSON schemas to what each API accepts."""

import re
from collections.abc import Callable, Collection
from typing import Any

from ksi.llm.json_values import Json

_STRUCTURE = {"$defs", "$ref", "anyOf", "const", "enum", "items", "properties", "type"}
_NOISE = {"additionalProperties", "default", "description", "discriminator", "required", "title"}
# llama.cpp refuses to build a grammar that repeats a rule this often.
_TOO_MANY_REPEATS = 2000


def schema_name(json_schema: Json) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", json_schema.get("name") or "reply")[:64]


def strict_schema(schema: Json, enforced: Collection[str] = ()) -> Json:
    """Close every object and require all of its fields.

    Limits other than the `enforced` ones move into the description, where the model reads them.
    """

    def adapt(node: Json) -> Json:
        if "$ref" in node:
            return {key: node[key] for key in ("$ref", "$defs") if key in node}
        if "oneOf" in node:
            node["anyOf"] = node.pop("oneOf")
        strict = {key: node[key] for key in node if key in _STRUCTURE or key in enforced}
        limits = [f"{key}: {node[key]}" for key in node if key not in strict and key not in _NOISE]
        notes = [node.get("description", ""), f"({', '.join(limits)})" if limits else ""]
        if any(notes):
            strict["description"] = " ".join(notes).strip()
        if "properties" in node:
            strict |= {"required": list(node["properties"]), "additionalProperties": False}
        return strict

    return _rewrite(schema, adapt)


def grammar_schema(schema: Json) -> Json:
    """Keep every limit that a local server can compile: they stop a small model from rambling."""

    def adapt(node: Json) -> Json:
        for key in ("maxLength", "maxItems"):
            if node.get(key, 0) >= _TOO_MANY_REPEATS:
                del node[key]
        return node

    return _rewrite(schema, adapt)


def _rewrite(schema: Any, adapt: Callable[[Json], Json]) -> Json:
    node = dict(schema) if isinstance(schema, dict) else {}
    for key in ("$defs", "properties"):
        if key in node:
            node[key] = {name: _rewrite(child, adapt) for name, child in node[key].items()}
    for key in ("anyOf", "oneOf"):
        if key in node:
            node[key] = [_rewrite(child, adapt) for child in node[key]]
    if "items" in node:
        node["items"] = _rewrite(node["items"], adapt)
    return adapt(node)
