import gzip
import json
from pathlib import Path

import pytest

from ksi.errors import InputError
from ksi.transcripts import files
from ksi.transcripts.files import TranscriptFiles

ASK = {"role": "user", "content": "Run the tests."}
ANSWER = {"role": "assistant", "content": "One fails."}
CHAT = {"messages": [ASK, ANSWER], "score": 0.5}
FAILURE = "Exit code: 1"


def lines(*records):
    return "".join(json.dumps(each) + "\n" for each in records)


def read(content, name="log.jsonl"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    found = TranscriptFiles([Path(name)])
    return [transcript for _, transcript in found], found.damaged


def claude(role, content, **more):
    return {"type": role, "sessionId": "s", "message": {"role": role, "content": content}, **more}


def codex(payload, kind="response_item"):
    return {"type": kind, "payload": payload}


def codex_says(role, text):
    return codex({"type": "message", "role": role, "content": [{"type": "text", "text": text}]})


def claude_command(number):
    call = {"type": "tool_use", "id": f"c{number}", "name": "sh", "input": {"cmd": "make"}}
    result = {"type": "tool_result", "tool_use_id": f"c{number}", "content": FAILURE}
    return [claude("assistant", [call]), claude("user", [result | {"is_error": True}])]


CLAUDE_CODE = [
    {"type": "queue-operation", "sessionId": "s"},
    claude("user", "A note of the client.", isMeta=True),
    claude("user", "<system-reminder>Be brief.</system-reminder>Run the tests."),
    *claude_command(1),
    claude("assistant", "A subagent's words.", isSidechain=True),
    {"type": "a-later-kind", "data": 1},
    claude(
        "assistant",
        [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "One fails."}],
    ),
]
CODEX = [
    codex({"id": "s"}, "session_meta"),
    codex_says("developer", "The vendor's prompt."),
    codex_says("user", "# AGENTS.md instructions for /repo\n\nBe brief."),
    codex_says("user", "<environment_context>\n<cwd>/repo</cwd>\n</environment_context>"),
    codex_says("user", "Run the tests."),
    codex({"type": "user_message", "message": "Run the tests."}, "event_msg"),
    codex({"type": "function_call", "name": "sh", "arguments": '{"cmd": "make"}', "call_id": "c"}),
    codex({"type": "function_call_output", "call_id": "c", "output": FAILURE}),
    codex_says("assistant", "One fails."),
]
ATIF = {
    "schema_version": "ATIF-v1.7",
    "steps": [
        {"source": "user", "message": "From an earlier file.", "is_copied_context": True},
        {"source": "user", "message": [{"type": "text", "text": "Run the tests."}]},
        {
            "source": "agent",
            "message": "",
            "tool_calls": [
                {"tool_call_id": "c", "function_name": "sh", "arguments": {"cmd": "make"}}
            ],
            "observation": {"results": [{"content": FAILURE}]},
        },
        {"source": "agent", "message": "One fails."},
    ],
}


@pytest.mark.parametrize(
    ("content", "knows_failures"),
    [(lines(*CLAUDE_CODE), True), (lines(*CODEX), True), (json.dumps(ATIF, indent=2), False)],
    ids=["claude-code", "codex", "atif"],
)
def test_an_agents_log_gives_the_task_and_the_steps_and_nothing_of_the_client(
    content, knows_failures
):
    (transcript,), damaged = read(content)
    call = {"tool_name": "sh", "tool_input": {"cmd": "make"}, "tool_output": FAILURE}
    assert vars(transcript.transcript) == {
        "system": [],
        "prompt": ["Run the tests."],
        "steps": [
            {"type": "tool_call", **call, "is_error": knows_failures},
            {"type": "message", "text": "One fails."},
        ],
    }
    assert (transcript.score, damaged.count) == (None, 0)


@pytest.mark.parametrize(
    "content",
    [
        json.dumps([CHAT]),
        json.dumps([CHAT], indent=2),
        json.dumps(CHAT, indent=2),
        json.dumps({"conversations": [CHAT]}),
        lines({"traj": [ASK, ANSWER], "reward": 0.5}),
        lines({"Messages": [ASK, ANSWER], "Score": "0.5"}),
        lines({"messages": [ASK], "response": {"choices": [{"message": ANSWER}]}, "score": 0.5}),
        lines({"messages": [ASK, ANSWER], "metadata": {"score": 0.5}}),
        "\ufeff\r\n" + lines(CHAT).replace("\n", "\r\n\r\n"),
        lines(CHAT).encode("utf-16"),
        gzip.compress(lines(CHAT).encode(), mtime=0),
    ],
    ids=range(11),
)
def test_chat_messages_read_the_same_however_they_were_saved(content):
    transcripts, damaged = read(content)
    assert (transcripts, damaged.count) == (read(lines(CHAT))[0], 0)
    assert transcripts[0].score == 0.5


@pytest.mark.parametrize("content", [lines([ASK, ANSWER]), lines(ASK, ANSWER)])
def test_bare_messages_are_a_conversation_without_a_score(content):
    (transcript,), _ = read(content)
    assert (transcript.transcript.answer, transcript.score) == ("One fails.", None)


@pytest.mark.parametrize(
    "line",
    [
        '{"messages": [{"role": "us',
        '{"messages": [',
        json.dumps(CHAT | {"score": "0,5"}),
        json.dumps({"messages": [ASK]}),
        json.dumps({"messages": [ASK, 3]}),
        json.dumps({"other": 1}),
        '{"a": ' * 5000,
        "caf\udce9",
    ],
    ids=range(8),
)
@pytest.mark.parametrize("position", [0, 1])
def test_a_damaged_line_is_skipped_and_counted(line, position):
    content = [json.dumps(CHAT)]
    content.insert(position, line)
    transcripts, damaged = read("\n".join(content).encode(errors="surrogateescape"))
    assert (len(transcripts), damaged.count) == (1, 1)
    assert damaged.examples[0].startswith(f"log.jsonl, line {position + 1}: ")


@pytest.mark.parametrize(
    "content", ["", "question,answer\na,b\n", lines({"task_id": "a"}), b"\x89PNG\xff\0", "[\n{"]
)
def test_a_file_of_another_kind_is_refused_by_name(content):
    with pytest.raises(InputError, match=r"^log\.jsonl"):
        read(content)


def test_a_value_past_the_limit_is_not_held(monkeypatch):
    monkeypatch.setattr(files, "MAX_VALUE_CHARS", 200)
    transcripts, damaged = read(lines(CHAT, CHAT | {"note": "x" * 1000}, CHAT))
    assert (len(transcripts), damaged.count) == (2, 1)
    with pytest.raises(InputError, match="one record on each line"):
        read(json.dumps([CHAT] * 5))


def test_a_long_session_comes_in_parts_that_stay_the_same_as_it_grows():
    def session(commands):
        steps = (record for number in range(commands) for record in claude_command(number))
        return read(lines(claude("user", "Run the tests."), *steps))[0]

    short, long = session(200), session(400)
    assert (len(short), len(long), short[0]) == (2, 3, long[0])
    assert all(part.transcript.prompt == ["Run the tests."] for part in long)
    outputs = [step["tool_output"] for part in long for step in part.transcript.steps]
    assert outputs == [FAILURE] * 400


def test_a_folder_gives_its_own_logs_and_harbors_rewards():
    contents = {
        "job/trial/agent/trajectory.json": json.dumps(ATIF),
        "job/trial/verifier/reward.txt": "1\n",
        "job/config.json": "{}",
        "elsewhere.jsonl": lines(CHAT),
    }
    for name, text in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    Path("job/link.jsonl").symlink_to("../elsewhere.jsonl")

    found = TranscriptFiles([Path("job")])
    assert [transcript.score for _, transcript in found] == [1.0]
    assert found.other_files.count == 1
