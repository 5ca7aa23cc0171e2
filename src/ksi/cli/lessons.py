"""`ksi lessons`: lists, searches, shows, adds, retires, tests and checks lessons."""

import argparse
from argparse import ArgumentParser, Namespace
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Any, get_args

from ksi.cli.compare import add_lesson_test_flags, lesson_test_command
from ksi.cli.parser import Parser, add_common_flags, add_experiment_flags, add_settings, config_from
from ksi.errors import InputError
from ksi.memory.records import LESSON_KINDS, Confidence, Lesson
from ksi.orchestrator.options import LESSON_CHECK_FLAGS
from ksi.report.terminal import say, say_json, say_table

if TYPE_CHECKING:
    from ksi.experiments.lesson_check import Finding
    from ksi.memory.store import Experiment

_ASSOCIATION = (
    "Shown and solved count training attempts, without those of trials and hold-outs.\n"
    "They show association, not cause. `ksi lessons test ID` measures cause."
)
_SEARCH_RESULTS, _TEXT_CHARS = 20, 160
# Each action's help, and the word that follows it.
_ACTIONS = {
    "list": ("list the lessons (the default)", None),
    "search": ("find lessons by their words", "query"),
    "show": ("show a lesson with its evidence and history", "id"),
    "add": ("add a lesson of your own, which the distiller cannot change", "text"),
    "retire": ("stop showing a lesson to agents", "id"),
}
_WORDS = {
    "query": "the words to look for",
    "id": "the lesson's id, or its first characters",
    "text": "the lesson, as agents will read it",
}
_ALSO_BEFORE_THE_ACTION = [
    "experiment_name",
    "knowledge_db_path",
    "all",
    "json",
    "log_level",
    "verbose",
]


class _ListByDefault(argparse._SubParsersAction):  # type: ignore[type-arg]
    """Reads `ksi lessons NAME` as `ksi lessons list NAME`."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        named = values[0] in (*_ACTIONS, "test", "check")
        super().__call__(parser, namespace, values if named else ["list", *values])


class _ActionParser(Parser):
    def __init__(self, *, prog: str, description: str, **inherited: Any) -> None:
        super().__init__(prog=prog, description=description)

    def finish(self) -> None:
        """Add the common flags, without defaults that would reset those typed before the action."""
        add_common_flags(self)
        for action in self._actions:
            if action.dest in _ALSO_BEFORE_THE_ACTION:
                action.default = argparse.SUPPRESS


def add_lessons_flags(parser: ArgumentParser) -> None:
    _add_shared_flags(parser, positional=False)
    actions = parser.add_subparsers(
        dest="action",
        action=_ListByDefault,
        parser_class=_ActionParser,
        metavar="ACTION",
        prog=parser.prog,
    )
    parsers = {}
    for name, (help, word) in _ACTIONS.items():
        parsers[name] = each = actions.add_parser(name, help=help, description=help)
        if word:
            each.add_argument(word, metavar=word.upper(), help=_WORDS[word])
        each.usage = " ".join(filter(None, ["%(prog)s", word and word.upper(), "[NAME] [flags]"]))
        _add_shared_flags(each, positional=True)
    _add_details_of_a_lesson(parsers["add"])
    parsers["retire"].add_argument("--reason", metavar="TEXT", default="", help="for its history")
    help = "measure a lesson's effect: the same tasks with and without it"
    parsers["test"] = actions.add_parser("test", help=help, description=help)
    add_lesson_test_flags(parsers["test"])
    help = "find out whether exported lessons are still true of their repository"
    parsers["check"] = actions.add_parser("check", help=help, description=help)
    _add_check_flags(parsers["check"])
    for each in parsers.values():
        each.finish()
    actions.choices = None  # type: ignore[assignment]


def _add_details_of_a_lesson(parser: ArgumentParser) -> None:
    add = parser.add_argument
    help = f"one of {', '.join(LESSON_KINDS)} (default: the first)"
    add("--kind", choices=LESSON_KINDS, metavar="KIND", help=help)
    help = "high, medium or low (default: high)"
    add("--confidence", choices=get_args(Confidence), default="high", metavar="LEVEL", help=help)
    add("--applies-when", metavar="TEXT", help="the cases in which it holds")
    add("--does-not-apply-when", metavar="TEXT", help="the cases in which it does not")
    add("--task", metavar="ID", help="show it to this task alone")


def _add_shared_flags(parser: ArgumentParser, *, positional: bool) -> None:
    add_experiment_flags(parser, positional=positional)
    parser.add_argument("--all", action="store_true", help="list or search retired lessons too")
    parser.add_argument("--json", action="store_true", help="print JSON")


def lessons_command(args: Namespace) -> int:
    from ksi.report.lookup import open_chosen
    from ksi.report.views import lesson_views

    if args.action == "test":
        return lesson_test_command(args)
    if args.action == "check":
        return _check_command(args)
    edits = args.action in ("add", "retire")
    with open_chosen(args.experiment_name, args.knowledge_db_path, writable=edits) as found:
        views = lesson_views(found, _act(found, args))
    several = args.action in (None, "list", "search")
    if args.json:
        say_json({"experiment": found.name, "lessons": views} if several else views[0])
    elif several:
        _print_list(views)
    elif edits:
        done = "Added" if args.action == "add" else "Retired"
        say(f"{done} {views[0]['id']} in {found.name}. This holds for exports, and on --resume.")
    else:
        _print_lesson(views[0])
    return 0


def _act(experiment: "Experiment", args: Namespace) -> list[Lesson]:
    from ksi.knowledge.curation import add_lesson, retire_lesson
    from ksi.report.views import find_lesson, search_lessons

    if args.action == "add":
        names = ("kind", "confidence", "applies_when", "does_not_apply_when")
        details = {name: getattr(args, name) for name in names}
        return [add_lesson(experiment, args.text, task_id=args.task, **details)]
    if args.action == "retire":
        return [retire_lesson(experiment, find_lesson(experiment, args.id), args.reason)]
    if args.action == "show":
        return [find_lesson(experiment, args.id)]
    lessons = [each for each in experiment.lessons.latest().values() if each.active or args.all]
    if args.action == "search":
        return search_lessons(experiment, lessons, args.query, _SEARCH_RESULTS)
    return sorted(lessons, key=lambda each: (not each.active, each.task_id is not None))


def _print_list(views: list[dict[str, Any]]) -> None:
    def row(view: dict[str, Any]) -> tuple[object, ...]:
        text, credit = " ".join(view["text"].split()), view["credit"]
        text = text if len(text) <= _TEXT_CHARS else f"{text[:_TEXT_CHARS]}..."
        counts = len(view["trials"]), credit["shown"], credit["solved"]
        return view["id"], _standing(view), *counts, text

    if not views:
        say("No lessons found.")
        return
    say_table(("id", "scope", "trials", "shown", "then solved", "lesson"), map(row, views))
    say(f"\n{_ASSOCIATION}")


def _standing(view: dict[str, Any]) -> str:
    inactive = "turned away" if view["operation"] == "refuse" else "retired"
    marks = ["pinned"] * view["pinned"] + [inactive] * (not view["active"])
    return ", ".join([view["task_id"] or "cross-task", *marks])


def _print_lesson(view: dict[str, Any]) -> None:
    kind = view["kind"].replace("_", " ")
    say(f"{view['id']} ({_standing(view)}; {kind}; {view['confidence']} confidence)\n")
    say(view["text"])
    for key in ("applies_when", "does_not_apply_when"):
        if view[key]:
            say(f"{key.replace('_', ' ').capitalize()}: {view[key]}")
    credit = "Shown to {shown} scored attempts; {solved} then solved, {improved} more improved."
    say(f"\n{credit.format(**view['credit'])}\n{_ASSOCIATION}")
    for each in view["evidence"]:
        generation = each["generation"] and f"generation {each['generation']}"
        source = (each["imported"] and "imported", each["task_id"], generation, each["origin"])
        say(f"\nEvidence ({', '.join(filter(None, source))})\n{indent(each['quote'], '    ')}")
    say()
    say_table(
        ("generation", "change", "text or reason"),
        ((e["generation"], e["operation"], e["reason"] or e["text"]) for e in view["history"]),
    )


def _add_check_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("path", type=Path, metavar="PATH", help="an exported file, skill or folder of lessons")
    add("--repo", type=Path, metavar="DIR", help="the checkout (default: the one that holds PATH)")
    add("--setup", metavar="CMD", help="installs dependencies (default: that of the tasks)")
    add("--json", action="store_true", help="print JSON")
    add_settings(parser, groups=(), also=LESSON_CHECK_FLAGS)


def _check_command(args: Namespace) -> int:
    from ksi.experiments.lesson_check import Claims, check, claims_in
    from ksi.workspace.checkouts import root_of

    path = args.path.expanduser()
    if not path.exists():
        raise InputError(f"there is no file or folder {path}")
    if not (checkout := args.repo or root_of(path.resolve().parent)):
        raise InputError(f"{path} is in no git checkout. Name the repository with --repo")
    recorded = Claims.beside(path)
    earlier = recorded.model_copy(deep=True)
    setup = recorded.setup if args.setup is None else args.setup
    present = recorded.model_copy(update={"claims": claims_in(path, recorded), "setup": setup})
    flags = {name: value for name, value in vars(args).items() if name in LESSON_CHECK_FLAGS}
    if recorded.model and not flags.keys() & {"model", "provider_profile"}:
        flags["model"] = recorded.model
    try:
        findings = check(config_from(flags), checkout.expanduser(), present)
    finally:
        claims = earlier.claims | present.claims
        if claims != earlier.claims:
            present.model_copy(update={"claims": claims}).write_beside(path)
    if args.json:
        say_json({"lessons": [asdict(each) for each in findings]})
    else:
        _print_findings(findings)
    outcomes = {each.outcome for each in findings}
    return 1 if "stale" in outcomes else 2 if "unsettled" in outcomes else 0


def _print_findings(findings: list["Finding"]) -> None:
    for each in findings:
        if each.outcome != "holds":
            say(f"{each.lesson_id} is {each.outcome}: {each.reason}\n    {each.text}\n")
    counts = Counter(each.outcome for each in findings)
    summary = ", ".join(f"{outcome}: {number}" for outcome, number in counts.items())
    say(summary.capitalize() or "No lesson names a file or a command.")
