"""The tools that every agent has. They reach files only through the sandbox."""

import re

from ksi.agent.tool import Tool, ToolOutput
from ksi.protocols import AttemptControl
from ksi.sandbox.base import Sandbox
from ksi.text import clip

SEARCH_MEMORY = "search_memory"
COMMAND_TIMEOUT_SEC = 180
MAX_COMMAND_TIMEOUT_SEC = 3600
MAX_FILE_BYTES = 16 * 1024**2
_ROOM_FOR_NOTICE = 100
_LINE_END = re.compile(rb"\r?\n")
_EDIT_WITH_A_SCRIPT = "This edit could corrupt it. Use a script that reads and writes its encoding."
_TEXT = {"type": "string"}
_WHOLE_NUMBER = {"type": "integer"}


def search_tool(control: AttemptControl) -> Tool:
    return Tool(
        SEARCH_MEMORY,
        "Search lessons and earlier attempts by keywords, such as a name or an error message.",
        {"query": _TEXT},
        lambda query: ToolOutput(control.search(query)),
    )


class SandboxTools:
    """Runs commands, and views and changes files. An output has about `max_chars` at most."""

    def __init__(self, sandbox: Sandbox, control: AttemptControl, max_chars: int) -> None:
        self.sandbox = sandbox
        self.control = control
        self.max_chars = max_chars - _ROOM_FOR_NOTICE

    def all(self) -> list[Tool]:
        return [
            Tool(
                "bash",
                "Run a command in a new shell in the task's folder, with no standard input. "
                "Files and background processes last; cd and variables do not. "
                f"It is stopped after timeout_sec (default {COMMAND_TIMEOUT_SEC}).",
                {"command": _TEXT, "timeout_sec": {"type": "number"}},
                self.bash,
                optional=("timeout_sec",),
            ),
            Tool(
                "view_file",
                "Show a text file with line numbers, or its lines from start_line to end_line.",
                {"path": _TEXT, "start_line": _WHOLE_NUMBER, "end_line": _WHOLE_NUMBER},
                self.view_file,
                optional=("start_line", "end_line"),
            ),
            Tool(
                "write_file",
                "Create a file and the folders above it, or replace all of its content.",
                {"path": _TEXT, "content": _TEXT},
                self.write_file,
            ),
            Tool(
                "edit_file",
                "Replace old_text, which must occur exactly once in the file, with new_text.",
                {"path": _TEXT, "old_text": _TEXT, "new_text": _TEXT},
                self.edit_file,
            ),
        ]

    def bash(self, command: str, timeout_sec: float = COMMAND_TIMEOUT_SEC) -> ToolOutput:
        if timeout_sec <= 0:
            return ToolOutput("timeout_sec must be above 0.", is_error=True)
        if "\0" in command:
            return ToolOutput("A command cannot hold a NUL character.", is_error=True)
        timeout = min(timeout_sec, MAX_COMMAND_TIMEOUT_SEC)
        if (left := self.control.seconds_left()) is not None:
            timeout = min(timeout, max(left, 0.01))
        result = self.sandbox.run(command, timeout_sec=timeout)
        output = clip(result.output, self.max_chars)
        if result.timed_out:
            return ToolOutput(f"{output}\n[stopped after {timeout:.0f} s]".lstrip(), is_error=True)
        if result.exit_code:
            return ToolOutput(f"{output}\n[exit code {result.exit_code}]".lstrip(), is_error=True)
        return ToolOutput(output)

    def view_file(self, path: str, start_line: int = 1, end_line: int = 0) -> ToolOutput:
        content = self.sandbox.read(path, max_bytes=MAX_FILE_BYTES)
        if not content:
            return ToolOutput(f"{path} is empty.")
        if b"\0" in content:
            return ToolOutput(f"{path} is binary ({len(content)} bytes).", is_error=True)
        lines = content.decode(errors="replace").removesuffix("\n").split("\n")
        last = min(end_line, len(lines)) if end_line > 0 else len(lines)
        numbers = range(max(start_line, 1), last + 1)
        if not numbers:
            return ToolOutput(f"No such lines: {path} has {len(lines)}.", is_error=True)
        shown: list[str] = []
        room = self.max_chars
        for number in numbers:
            line = clip(f"{number}\t{lines[number - 1]}".removesuffix("\r"), self.max_chars - 1)
            room -= len(line) + 1
            if room < 0:
                shown.append(f"[{len(lines)} lines in all; go on with start_line {number}]")
                break
            shown.append(line)
        return ToolOutput("\n".join(shown))

    def write_file(self, path: str, content: str) -> ToolOutput:
        self.sandbox.write(path, content.encode())
        return ToolOutput(f"Wrote {path}.")

    def edit_file(self, path: str, old_text: str, new_text: str) -> ToolOutput:
        if not old_text:
            return ToolOutput("old_text is empty. To create a file, use write_file.", is_error=True)
        content = self.sandbox.read(path, max_bytes=MAX_FILE_BYTES)
        if not _is_utf8(content) and not (old_text + new_text).isascii():
            return ToolOutput(f"{path} is not UTF-8. {_EDIT_WITH_A_SCRIPT}", is_error=True)
        # view_file does not show carriage returns, so the model cannot know to write them.
        pattern = rb"\r?\n".join(re.escape(line) for line in _lines(old_text))
        matches = list(re.finditer(pattern, content))
        if (count := len(matches)) != 1:
            remedy = "Add the lines around it." if count else "Copy it exactly, with its spaces."
            return ToolOutput(f"old_text occurs {count} times in {path}. {remedy}", is_error=True)
        start, end = matches[0].span()
        if _may_split_a_character(content, start):
            return ToolOutput(f"{path} is not UTF-8. {_EDIT_WITH_A_SCRIPT}", is_error=True)
        line_end = _LINE_END.search(content, start) or _LINE_END.search(content)
        new = (line_end[0] if line_end else b"\n").join(_lines(new_text))
        self.sandbox.write(path, content[:start] + new + content[end:])
        return ToolOutput(f"Edited {path}.")


def _lines(text: str) -> list[bytes]:
    return _LINE_END.split(text.encode())


def _is_utf8(content: bytes) -> bool:
    return content.decode(errors="replace").encode() == content


def _may_split_a_character(content: bytes, start: int) -> bool:
    """In Shift-JIS and GBK a character may end in an ASCII byte, and in UTF-16 hold one."""
    if _is_utf8(content):
        return False
    return b"\0" in content or not content[max(start - 1, 0) : start].isascii()
