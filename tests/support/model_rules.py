"""Rules that the model APIs share. Parameter names come from the SDKs' own types."""

import uuid
from functools import cache
from pkgutil import resolve_name

from support.model_script import require

STRUCTURE = {"$defs", "$ref", "anyOf", "const", "description", "enum", "items", "properties"}
STRUCTURE |= {"additionalProperties", "format", "pattern", "required", "title", "type"}
OPENAI_LIMITS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
OPENAI_LIMITS |= {"minItems", "maxItems"}


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:16]}"


def subschemas(schema):
    yield schema
    children = [*schema.get("$defs", {}).values(), *schema.get("properties", {}).values()]
    children += [*schema.get("anyOf", ()), *([schema["items"]] if "items" in schema else [])]
    for child in children:
        yield from subschemas(child)


def check_schema(schema, allowed):
    for node in subschemas(schema):
        require(node.keys() <= allowed, f"Invalid schema: {node.keys() - allowed} not supported")
        if node.get("type") == "object":
            closed = node.get("additionalProperties") is False
            require(closed, "Invalid schema: additionalProperties must be false")


@cache
def parameters_of(sdk_type):
    return {*resolve_name(sdk_type).__annotations__}


def check_parameters(body, known):
    require(body.keys() <= known, f"Unknown parameter: {sorted(body.keys() - known)}")


class Calls:
    """Every tool call is answered once, before the conversation goes on."""

    def __init__(self):
        self.open = set()

    def make(self, call_id):
        require(call_id and call_id not in self.open, "tool call ids must be unique")
        self.open.add(call_id)

    def answer(self, call_id):
        require(call_id in self.open, f"No tool call found for the output {call_id}")
        self.open.remove(call_id)

    def check_answered(self):
        require(not self.open, f"No tool output found for the calls {sorted(self.open)}")
