from pathlib import Path

import pytest
from support.agent_rig import Control, Script, attempt, bash, call, calls, outputs

from ksi.agent.tool import Tool, ToolOutput
from ksi.llm.chat import ToolsUnsupported
from ksi.tasks.environment import TaskEnvironment


def run(*tool_calls, **settings):
    return attempt(Script(calls(*tool_calls), "done", **settings))


def test_every_faulty_call_of_a_turn_is_answered_with_its_true_cause():
    expected = {
        call("bash", '{"command": "ls'): "not valid JSON: Unterminated string",
        call("bash", "[]"): "one JSON object",
        call("bash", cmd="ls"): "('cmd' was unexpected)",
        call("bash", command=["ls"]): "command: ['ls'] is not of type 'string'",
        call("bash", command="\ud800"): "surrogate",
        call("bash", command="a\0b"): "NUL",
        call("bash", command="exit 3"): "exit code 3",
        call("search_memory", query="x"): "no tool 'search_memory'",
        call("view_file", path="absent"): "absent",
        call("view_file", path="."): ".",
        call("view_file", path="a\0b"): "a",
        call("write_file", path="", content=""): "",
    }
    result = run(*expected, call("bash", command="echo fine", timeout_sec=None))
    *faults, good, _ = result.tool_trace
    for entry, cause in zip(faults, expected.values(), strict=True):
        assert entry["is_error"] and cause in entry["tool_output"]
    assert good["tool_output"] == "fine"


def test_files_are_written_edited_and_viewed():
    result = run(
        call("write_file", path="a/b.txt", content="one\ntwo\ntwo\n"),
        call("edit_file", path="a/b.txt", old_text="two", new_text="2"),
        call("edit_file", path="a/b.txt", old_text="one\ntwo", new_text="1\n2"),
        call("view_file", path="a/b.txt", start_line=2),
    )
    assert "occurs 2 times" in outputs(result)[1]
    assert outputs(result)[3] == "2\t2\n3\ttwo"


def test_an_edit_keeps_line_ends_and_foreign_bytes():
    result = run(
        call("bash", command=r"printf 'a\r\nb\r\n\351\r\n' > f"),
        call("edit_file", path="f", old_text="a\nb", new_text="c\nd"),
        call("bash", command=r"printf 'c\r\nd\r\n\351\r\n' | cmp - f && echo same"),
    )
    assert outputs(result)[2] == "same"


def test_long_output_is_bounded_and_says_how_to_go_on():
    result = run(
        call("bash", command="seq 99999 | tee f; false"),
        call("view_file", path="f"),
        context_tokens=8000,
    )
    command, view = outputs(result)
    assert command.startswith("1\n") and command.endswith("99999\n[exit code 1]")
    assert "go on with start_line" in view
    assert max(len(command), len(view)) <= 3000


class WithSum(TaskEnvironment):
    def tools(self, sandbox):
        parameters = {"numbers": {"type": "array"}}
        return [Tool("add", "Adds.", parameters, lambda numbers: ToolOutput(str(sum(numbers))))]


EVERY_TOOL = """Let me see.
````write_file notes.md
```bash
not a call
```
````
```edit_file
{"path": "notes.md", "old_text": "not", "new_text": "still not"}
```
```view_file notes.md
```
```search_memory
{"query": "sums"}
```
```add
{"numbers": [1, 2]}
```
```sh
{ echo left open; }"""


@pytest.mark.parametrize("known_beforehand", [True, False])
def test_a_model_without_tool_calling_reaches_every_tool_in_plain_text(known_beforehand):
    refusal = [] if known_beforehand else [ToolsUnsupported("no tools")]
    final = "Done:\n```python\nprint(3)\n```"
    model = Script(*refusal, EVERY_TOOL, final, supports_tools=not known_beforehand)
    result = attempt(model, environment=WithSum, seed={"searchable": True})
    assert outputs(result)[2:] == [
        "1\t```bash\n2\tstill not a call\n3\t```",
        "a lesson on sums",
        "3",
        "left open",
    ]
    assert result.output == final
    request = model.requests[-1]
    assert not request.tools and not request.turns[1].tool_calls
    assert "```add" in request.system and "Result:\nleft open" in request.turns[2].text


def test_a_resumed_attempt_stays_in_plain_text():
    control = Control()
    script = Script(ToolsUnsupported("no tools"), "```bash\necho hi\n```")
    attempt(script, control=control, max_steps=1)
    model = Script("done")
    assert outputs(attempt(model, control=control)) == ["hi"]
    assert not model.requests[0].tools


def test_the_agent_is_told_of_its_last_turn():
    model = Script(bash("true"), bash("true"), "done")
    attempt(model, max_steps=3)
    assert ["last turn" in it.turns[-1].text for it in model.requests] == [False, False, True]


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\nb\r\nc\r\n", "b\nc", "x\ny", b"a\nx\r\ny\r\n"),
        (b"a\nb\r\nc\r\n", "a\nb\nc", "x", b"x\r\n"),
        ("表 = 1".encode("shift_jis"), "1", "2", "表 = 2".encode("shift_jis")),
        ("表 = 1".encode("shift_jis"), "1", "一", None),
        ("表 = 1".encode("shift_jis"), "\\", "/", None),
        ("a = 1".encode("utf-16"), "1", "22", None),
    ],
)
def test_an_edit_matches_either_line_end_and_corrupts_nothing(before, old, new, after):
    result = run(
        call("bash", command="printf '{}' > f".format("".join(f"\\{it:03o}" for it in before))),
        call("edit_file", path="f", old_text=old, new_text=new),
    )
    assert ("is not UTF-8" in outputs(result)[1]) is (after is None)
    assert next(Path().glob("*/repo/f")).read_bytes() == (after or before)
