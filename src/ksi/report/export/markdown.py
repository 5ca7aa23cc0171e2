"""Writes a lesson as a list item that an agent reads as it was written, and never acts on.

Outside code, Claude Code reads the file whose path follows `@`, and drops HTML comments.
"""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token

from ksi.memory.records import Lesson
from ksi.text import clip

_PREFIXES = {"rejected_hypotheses": "Did not work: ", "next_steps": "Worth trying: "}
_QUOTES, _QUOTE_CHARS = 3, 300
_ACTIVE = r"(?<![^\s*_~\[(>])@[^\s`]*[^\s`.,;:)]|<!--(?:[^`\n]*?-->)?"
_CODE = r"(?P<fence>`{3,}|~{3,}).*?(?P=fence)|(?<!`)(?P<ticks>`+)[^`].*?(?<!`)(?P=ticks)(?!`)"
_CODE_OR_ACTIVE = re.compile(rf"{_CODE}|(?P<active>{_ACTIVE})", re.S)
# In a SKILL.md, Claude Code fills in these arguments and runs these commands, even inside code.
_EXPANDED_IN_SKILLS = re.compile(r"\$(?:\d|ARGUMENTS|\{CLAUDE_)|!`|```!")


def entry_of(lesson: Lesson) -> str:
    conditions = {"When": lesson.applies_when, "Not when": lesson.does_not_apply_when}
    lines = [_PREFIXES.get(lesson.kind, "") + lesson.text.strip()]
    lines += [f"{label}: {text.strip()}" for label, text in conditions.items() if text.strip()]
    lines += [f"Evidence: {_on_one_line(each)}" for each in lesson.quotes[-_QUOTES:]]
    # No lesson may pass for a marker of the section that holds it.
    text = re.sub(r"<!--(?= ksi:)", "<!-- ", "\n".join(lines)).replace("\0", "\ufffd")
    entry = _list_item(_CODE_OR_ACTIVE.sub(_as_code, text))
    if any(re.search(_ACTIVE, each) for each in _prose(MarkdownIt().parse(entry))):
        fence = "`" * max([3, *(len(each) + 1 for each in re.findall("`+", text))])
        return _list_item(f"{fence}\n{text}\n{fence}")
    return entry


def is_expanded_in_a_skill(text: str) -> bool:
    return bool(_EXPANDED_IN_SKILLS.search(text))


def _as_code(match: re.Match[str]) -> str:
    return f"`{match[0]}`" if match["active"] else match[0]


def _list_item(text: str) -> str:
    """Indentation keeps a heading, a fence or a rule inside its item, which ends it."""
    first, *more = text.splitlines()
    return "\n".join([f"- {first}", *(f"  {line}" if line else "" for line in more)])


def _prose(tokens: list[Token]) -> Iterator[str]:
    for token in tokens:
        if token.children:
            yield from _prose(token.children)
        elif token.type in ("text", "html_block", "html_inline"):
            yield token.content


def _on_one_line(quote: str) -> str:
    """A test runner's rules of dashes would only take up room."""
    return " ".join(clip(re.sub(r"([-=_])\1{4,}", " ", quote), _QUOTE_CHARS).split())
