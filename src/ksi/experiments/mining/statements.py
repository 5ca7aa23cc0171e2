"""Writes what a mined task asks: from the commit's message, or by a model."""

import logging
import re
from collections.abc import Sequence

from ksi.experiments.mining.functions import Function, stub_for
from ksi.experiments.mining.history import Commit, History
from ksi.llm.chat import ChatModel, ChatRequest, UserTurn
from ksi.protocols import Meter
from ksi.text import CHARS_PER_TOKEN, clip
from ksi.text.redaction import scrub
from ksi.text.templates import render

log = logging.getLogger(__name__)

_MESSAGE_CHARS = 4000
_DIFF_CHARS = 24_000
_REPLY_TOKENS = 1000
_MOST_NAMES = 20
_MOST_SEARCHED = 2000
_QUOTED_CHARS = 30
_SHORT_WORDS = 8
_TESTS_CHARS = 6000
# Trailers, what a squash leaves, and pointers to the tracker, where the fix can be read.
_POINTERS = re.compile(
    r"^(?:[\w-]+-by|change-id|pr-url): .*$|^\(cherry picked from .*$| ?\(#\d+\)"
    r"|^(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?|refs?|see):?(?:[ ,]+(?:#\d+|https?://\S+))+\.?$"
    r"|^-{3,}$|^Squashed commit of the following:$|^commit [\da-f]{40}$|^(?:author|date): .*$"
    r"|^# (?:This is (?:a combination|the .*commit message)|Conflicts:).*$|^#\t.*$"
    r"|https?://\S+/(?:pull|commit|merge_requests)/\S+",
    re.I | re.M,
)
_WORD = re.compile(r"\b[A-Za-z_]\w{2,}", re.A)
_SPELT_AS_CODE = re.compile(r"_|[a-z][A-Z]")
_DECLARED = re.compile(r"\b(?:def|class|fn|func|function|struct|enum|type|const) +(\w+)")
_PARAMETER = re.compile(r"^\s*(\w+)\??: |[(,] ?(\w+)(?:=|\??: )", re.M)
_EXCEPTION = re.compile(r"\w+(?:Error|Warning|Exception)")
_BOUND = re.compile(r"\b(?:let|var|for|as) +(\w+)|^\s*(\w+) +:?= ", re.M)
_PHRASE = re.compile(r"""(["'])(\w[^"'\n]* [^"'\n]+)\1""")
_SIGNATURE = re.compile(r"(?:(?:export|pub|async) )*(?:def|class|fn|func|function)\b")


def from_message(history: History, commit: Commit) -> str:
    """The commit's message. Where that says too little to pass the tests, it shows their diff."""
    message, tests = cleaned(commit.message), history.diff(commit, commit.tests)
    fix = _added(history.diff(commit, commit.source))
    demanded = (phrase for _, phrase in _PHRASE.findall(_added(tests)) if phrase in fix)
    if len(message.split()) < _SHORT_WORDS or any(it not in message for it in demanded):
        changes = "\n".join(it for it in tests.splitlines() if not it.startswith(("diff", "index")))
        shown = clip(scrub(changes), _TESTS_CHARS)
        message = f"{message}\n\nWith these changes, the tests must pass:\n\n{shown}"
    return _with_names(message, _needed_names(history, commit))


def for_body(function: Function) -> str:
    return (
        f"Implement `{function.name}`, on line {function.line} of `{function.path}`. Its body is "
        f"only `{stub_for(function.path)}`. Its documentation, its callers and the repository's "
        "tests show what it must do."
    )


def rewritten(history: History, commit: Commit, model: ChatModel, meter: Meter) -> str:
    """Where the reply is unusable or quotes the fix, the commit's message stands."""
    fix, names = history.diff(commit, commit.source), _needed_names(history, commit)
    window = model.context_tokens
    room = min(_DIFF_CHARS, window * CHARS_PER_TOKEN // 5)
    tests = history.diff(commit, commit.tests)
    question = render(
        __package__,
        "statement.user.j2",
        message=clip(cleaned(commit.message), room),
        tests=clip(tests, room),
        fix=clip(fix, room),
        names=names,
    )
    request = ChatRequest(
        render(__package__, "statement.system.j2"),
        [UserTurn(scrub(question))],
        max_output_tokens=min(_REPLY_TOKENS, window // 5),
        temperature=0.0,
        room_to_think=True,
    )
    reply = model.chat(request, meter)
    if reply.stop != "end" or not reply.text.strip():
        problem = "was empty, cut off or a refusal"
    elif _quotes(reply.text, _added(fix), _added(tests)):
        problem = "quotes the fix"
    else:
        return _with_names(scrub(reply.text.strip()), names)
    log.warning("%s keeps its commit's message, since the model's text %s", commit.id[:8], problem)
    return from_message(history, commit)


def cleaned(message: str) -> str:
    """A commit's message without its trailers and links."""
    text = re.sub(r"\n{3,}", "\n\n", _POINTERS.sub("", message.replace("\r\n", "\n")))
    return clip(scrub(text).strip(), _MESSAGE_CHARS)


def _needed_names(history: History, commit: Commit) -> list[str]:
    """What the fix introduces or raises, and the tests use. No solver could guess these."""
    fix, tests = (_added(history.diff(commit, it)) for it in (commit.source, commit.tests))
    shared = set(_WORD.findall(fix)) & set(_WORD.findall(tests))
    tests_own = {*_DECLARED.findall(tests), *map("".join, _BOUND.findall(tests))}
    shared -= {it for it in tests_own if f".{it}" not in tests and f"{it}=" not in tests}
    declared = {*_DECLARED.findall(fix), *map("".join, _PARAMETER.findall(fix))}
    code = sorted(it for it in shared if it in declared or _SPELT_AS_CODE.search(it))
    old = history.words_found(commit.parent, code[:_MOST_SEARCHED])
    return [it for it in code if it not in old or _EXCEPTION.fullmatch(it)][:_MOST_NAMES]


def _with_names(text: str, names: Sequence[str]) -> str:
    said = set(_WORD.findall(text))
    if missing := [f"`{name}`" for name in names if name not in said]:
        return f"{text}\n\nThe tests use these names: {', '.join(missing)}.".strip()
    return text


def _added(diff: str) -> str:
    return "\n".join(re.findall(r"^\+(?!\+\+ )(.*)", diff, re.M))


def _quotes(text: str, fix: str, tests: str) -> bool:
    """A signature, a sentence and whatever the tests demand may be repeated. Other code may not."""
    lines = (line.strip() for line in fix.splitlines())
    code = (it for it in lines if len(it) >= _QUOTED_CHARS and re.search(r" = |\w\(", it))
    return any(it in text and it not in tests and not _SIGNATURE.match(it) for it in code)
