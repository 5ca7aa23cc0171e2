"""Lists the public surface, one promise a line. As a script, it rewrites promised.txt."""

import argparse
import contextlib
import dataclasses
import inspect
import io
import json
import re
import tempfile
from importlib import import_module
from pathlib import Path

import ksi
from ksi.cli import main
from ksi.cli.commands import COMMANDS, parser_of
from ksi.config import declared_options
from ksi.registry import Registry
from ksi.testing import ScriptedModel

PROMISED = Path(__file__).with_name("promised.txt")
PAGE = Path(__file__).parents[2] / "docs/public_api.md"
HANDED_OUT = ("Knowledge", "GenerationContext", "KnowledgeView", "Phases")
# Their keys are a run's own data, or stand in this listing already.
OPEN_TABLES = ("args", "by_agent", "eval_result", "runtime_meta")


def surface():
    return sorted({*_names(), *_flags(), *_registered(), *_result_keys()})


def _names():
    described = set()
    for row in re.findall(r"^\| (`ksi.*)", PAGE.read_text(), re.MULTILINE):
        module, *names = re.findall(r"`([\w.]+)`", row)
        for name in names:
            value = getattr(import_module(module), name)
            yield f"{module}.{name}"
            if callable(value) and value not in described:
                described.add(value)
                yield from _described(f"{module}.{name}", value)


def _described(name, value):
    if not inspect.isclass(value):
        yield from _parameters(name, value)
        return
    if issubclass(value, Exception):
        yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-3])
        return
    fields = {*getattr(value, "model_fields", ()), *getattr(value, "__optional_keys__", ())}
    if dataclasses.is_dataclass(value):
        fields |= {field.name for field in dataclasses.fields(value)}
    yield from (f"{name}.{field}" for field in fields if not field.startswith("_"))
    constructor = getattr(value.__init__, "__module__", "") or ""
    if constructor.startswith("ksi") and value.__name__ not in HANDED_OUT:
        yield from _parameters(name, value)
    for base in (each for each in value.__mro__ if each.__module__.startswith("ksi")):
        for attribute, member in vars(base).items():
            if inspect.isfunction(member) and not attribute.startswith("_"):
                yield from _parameters(f"{name}.{attribute}", member)
            elif isinstance(member, property) and not attribute.startswith("_"):
                yield f"{name}.{attribute}"


def _parameters(name, function):
    yield name
    parameters = inspect.signature(function).parameters.values()
    for position, each in enumerate(each for each in parameters if each.name != "self"):
        default = each.default
        plain = isinstance(default, str | int | float | tuple | None)
        shown = "" if default is each.empty else f"={default!r}" if plain else "=..."
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        # Only the first two fields of the config are given by position.
        placed = each.kind < each.KEYWORD_ONLY and (name != "ksi.GenerationConfig" or position < 2)
        yield f"{name}({f'{position}: ' if placed else ''}{stars}{each.name}{shown})"


def _flags():
    def flags_of(title, parser):
        yield title
        for action in parser._actions:
            yield from (f"{title} {flag}" for flag in action.option_strings)
            if isinstance(action, argparse._SubParsersAction):
                for name, below in action._name_parser_map.items():
                    yield from flags_of(f"{title} {name}", below)

    for name in COMMANDS:
        yield from flags_of(f"$ ksi {name}", parser_of(name))
    for _, _, option in declared_options():
        yield from (f"$ ksi run {option.flag} {choice}" for choice in option.choices)


def _registered():
    for registry in Registry.all:
        for spec in registry.specs():
            if registry.package_of(spec) == "ksi":
                yield from (f"{registry.seam}: {name}" for name in (spec.name, *spec.aliases))
                yield from (f"option: {each.name}={each.default!r}" for each in spec.options)


class _Fails:
    def evaluate(self, **kwargs):
        return {"resolved": False, "feedback": "The answer was wrong."}


def _result_keys():
    tasks = [ksi.TaskSpec(name, prompt="Answer.", metadata={"answer_only": True}) for name in "ab"]
    with tempfile.TemporaryDirectory() as folder:
        store, result = f"{folder}/store", Path(folder, "result.json")
        paths = {"knowledge_db_path": store, "output_json": result}
        config = ksi.GenerationConfig(1, holdout_task_ids=["b"], **paths)
        ksi.run(config, tasks, evaluator=_Fails(), llm=ScriptedModel())
        yield from _keys("--output-json", json.loads(result.read_text()))
        for command in (["status"], ["show", "a"], ["lessons", "list"]):
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                assert main([*command, "--json", "--knowledge-db-path", store]) == 0
            yield from _keys(f"{command[0]} --json", json.loads(printed.getvalue()))


def _keys(path, value):
    if isinstance(value, list):
        for each in value:
            yield from _keys(f"{path}[]", each)
    elif isinstance(value, dict):
        for key, each in value.items():
            yield f"{path}: {key}"
            if key not in OPEN_TABLES:
                yield from _keys(f"{path}: {key}", each)


if __name__ == "__main__":
    PROMISED.write_text("".join(f"{line}\n" for line in surface()))
