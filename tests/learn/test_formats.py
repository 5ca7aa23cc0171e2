import gzip
import io
import json
import sys
from importlib import import_module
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


CALL = {"type": "tool_call", "tool_name": "sh", "tool_input": {"cmd": "make"}}
STEPS = [
    CALL | {"tool_output": FAILURE, "is_error": False},
    {"type": "message", "text": "One fails."},
]
PARTS = [
    {"role": "user", "parts": [{"type": "text", "content": "Run the tests."}]},
    {
        "role": "assistant",
        "parts": [{"type": "tool_call", "id": "c", "name": "sh", "arguments": {"cmd": "make"}}],
    },
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": FAILURE}]},
    {"role": "assistant", "parts": [{"type": "text", "content": "One fails."}]},
]


def otlp(kind, span_id, end, **attributes):
    listed = [
        {"key": f"gen_ai.{key.replace('_', '.')}", "value": {"stringValue": value}}
        for key, value in attributes.items()
    ]
    item = {"traceId": "t", "spanId": span_id, "endTimeUnixNano": str(end), "attributes": listed}
    key = "spans" if kind == "Spans" else "logRecords"
    return {f"resource{kind}": [{f"scope{kind}": [{key: [item]}]}]}


def chat_span(span_id, count):
    asked, reply = json.dumps(PARTS[:count]), json.dumps(PARTS[count : count + 1])
    return otlp("Spans", span_id, count, input_messages=asked, output_messages=reply)


EVALUATION = otlp("Logs", "b", 9, evaluation_name="tests", evaluation_score_label="fail")
INSPECT_SAMPLE = {
    "epoch": 1,
    "target": "",
    "messages": [
        ASK,
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"id": "c", "function": "sh", "arguments": {"cmd": "make"}}],
        },
        {"role": "tool", "tool_call_id": "c", "content": "attachment://1"},
        ANSWER,
    ],
    "attachments": {"1": FAILURE},
    "scores": {"match": {"value": "I", "explanation": "One fails."}},
}
TOOL = {"type": "TOOL", "name": "sh", "input": '{"cmd": "make"}', "output": FAILURE}
TRACE = {"id": "t", "projectId": "p", "input": '"Run the tests."', "output": '"One fails."'}
SCORE = {"name": "tests", "value": 0, "source": "API"}
SHAREGPT = [
    ("human", "Run the tests."),
    ("function_call", '{"name": "sh", "arguments": {"cmd": "make"}}'),
    ("observation", FAILURE),
    ("gpt", "One fails."),
]
LANGCHAIN = [
    {"type": "human", "content": "Run the tests."},
    {
        "type": "ai",
        "content": "",
        "tool_calls": [{"id": "c", "name": "sh", "args": {"cmd": "make"}}],
    },
    {"type": "tool", "tool_call_id": "c", "content": FAILURE, "status": "success"},
    {"type": "ai", "data": {"type": "ai", "content": "One fails."}},
]
PYDANTIC_AI = [
    ("request", {"part_kind": "user-prompt", "content": "Run the tests."}),
    ("response", {"part_kind": "tool-call", "tool_name": "sh", "args": '{"cmd": "make"}'}),
    ("request", {"part_kind": "tool-return", "content": FAILURE}),
    ("response", {"part_kind": "text", "content": "One fails."}),
]


def eval_archive(sample):
    zipfile = import_module("zipfile" if sys.version_info >= (3, 14) else "backports.zstd.zipfile")
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("header.json", "{}")
        archive.writestr("samples/1_epoch_1.json", json.dumps(sample))
    return content.getvalue()


FORMATS = {
    "opentelemetry": lines(EVALUATION, chat_span("b", 3), chat_span("a", 1)),
    "inspect": json.dumps({"eval": {}, "plan": {}, "samples": [INSPECT_SAMPLE]}),
    "inspect archive": eval_archive(INSPECT_SAMPLE),
    "langfuse": json.dumps({"trace": TRACE | {"scores": [SCORE]}, "observations": [TOOL]}),
    "langfuse tables": lines(
        SCORE | {"trace_id": "t"}, TOOL | {"trace_id": "t", "start_time": "2025-01-02 03:04"}, TRACE
    ),
    "sharegpt": lines(
        {"conversations": [{"from": a, "value": b} for a, b in SHAREGPT], "score": 0}
    ),
    "langchain": lines({"messages": LANGCHAIN, "scores": {"tests": False}}),
    "pydantic ai": lines(
        {"messages": [{"kind": kind, "parts": [part]} for kind, part in PYDANTIC_AI], "score": 0}
    ),
    "input and output": lines({"input": PARTS[:3], "output": "One fails.", "score": 0}),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_attempt_with_its_score(name):
    (logged,), damaged = read(FORMATS[name])

    assert vars(logged.transcript) == {"system": [], "prompt": ["Run the tests."], "steps": STEPS}
    assert (logged.score, logged.feedback, damaged.count) == (0, "", 0)


def test_swe_agent_gives_the_task_without_its_demonstration_and_harbor_its_reward():
    trajectory = {
        "history": [{"role": "user", "content": "A demonstration.", "is_demo": True}, ASK, ANSWER],
        "trajectory": [{"thought": "I build.", "action": "make\n", "observation": FAILURE}],
    }
    contents = {
        "job/a/bug-1/bug-1.traj": trajectory,
        "job/a/results.json": {"submitted_ids": ["bug-1"], "resolved_ids": []},
        "job/b/agent/trajectory.json": ATIF,
        "job/b/verifier/reward.json": {"accuracy": 0.5},
    }
    for name, content in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(json.dumps(content))

    swe_agent, harbor = (logged for _, logged in TranscriptFiles([Path("job")]))

    assert (swe_agent.score, harbor.score) == (0, 0.5)
    assert swe_agent.transcript.prompt == ["Run the tests."]
    assert swe_agent.transcript.steps[1]["tool_input"] == {"command": "make"}


def test_a_reply_of_zero_and_the_bodies_of_a_batch_are_read():
    batch = {"body": {"messages": [ASK]}}, {"body": {"choices": [{"message": ANSWER}]}}
    records = [{"input": [ASK], "output": 0}, {"request": batch[0], "response": batch[1]}]
    Path("log.jsonl").write_text("\n".join(map(json.dumps, records)))

    zero, batched = (logged.transcript for _, logged in TranscriptFiles([Path("log.jsonl")]))

    assert zero.answer == "0"
    assert (batched.prompt, batched.answer) == (["Run the tests."], "One fails.")


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"input": [ASK, ANSWER, ASK], "score": 0}, "has no reply"),
        ({"messages": [ASK, ANSWER, ASK], "output": "", "score": 0}, "has no reply"),
        ({"messages": [ASK, ANSWER, ASK], "prediction": "No."}, "if 'prediction' is the model's"),
        ({"input": [ASK], "output": "Yes.", "response": "No."}, "'response' or 'output'"),
        ({"messages": [ASK, {"role": "critic", "content": "No."}, ANSWER]}, "critic"),
        (TRACE | {"scores": ["an-id"]}, "only the ids of its scores"),
        (otlp("Spans", "a", 1, input_messages='[{"role": "us'), "the span a cannot be read"),
        (otlp("Spans", "a", 1, output_messages=json.dumps([ANSWER])), "but not the request"),
        (otlp("Spans", "a", 1, request_model="m"), "capture of message content"),
    ],
)
def test_a_record_that_is_half_understood_is_refused_by_name(record, cause):
    transcripts, damaged = read(lines(CHAT, record))

    assert (len(transcripts), damaged.count) == (1, 1)
    assert cause in damaged.examples[0]


def test_several_scores_need_a_name_and_ratings_a_threshold():
    Path("log").write_text(lines({"messages": [ASK, ANSWER], "scores": {"stars": 4, "pii": 1}}))

    def attempts(*options):
        return [logged for _, logged in TranscriptFiles([Path("log")], *options)]

    assert [(it.score, it.feedback) for it in attempts("stars")] == [(4, "pii: 1.")]
    assert [it.score for it in attempts("")] == [None]
    refusals = {(): "pii, stars. Name", ("star",): "no score", ("stars", True): "--solved-thresh"}
    for options, message in refusals.items():
        with pytest.raises(InputError, match=message):
            attempts(*options)


def test_what_the_user_typed_in_mid_turn_is_kept_and_the_clients_notices_are_not():
    def queued(prompt, **more):
        attachment = {"type": "queued_command", "prompt": prompt, **more}
        return {"type": "attachment", "sessionId": "s", "attachment": attachment}

    notice = "<task-notification>Done</task-notification>"
    records = [queued("Use <skill> tags."), queued(notice), claude("user", notice)]
    records += [queued("From a peer.", origin={"kind": "peer"})]
    skill = codex_says("user", "<skill>\n<name>tests</name>\n</skill>")

    (with_queue,), _ = read(lines(*CLAUDE_CODE, *records))

    assert with_queue.transcript.steps[2:] == [
        {"type": "user_message", "text": "Use <skill> tags."}
    ]
    assert read(lines(*CODEX, skill))[0] == read(lines(*CODEX))[0]


@pytest.mark.parametrize("order", ["abc", "cba"])
def test_the_history_that_forks_share_is_read_once(order):
    shared = [*CODEX, codex_says("user", "No, use tox."), codex_says("assistant", "Done.")]
    Path("a").write_text(lines(*shared))
    for name in "bc":
        meta = codex({"id": name, "forked_from_id": "s"}, "session_meta")
        own = [codex_says("user", f"Now {name}."), codex_says("assistant", "Yes.")]
        Path(name).write_text(lines(meta, *shared, *own))

    transcripts = [it.transcript for _, it in TranscriptFiles(map(Path, order))]

    assert [str(transcripts).count(each) for each in ("use tox", "Now b", "Now c")] == [1, 1, 1]
    assert all(each.prompt == ["Run the tests."] for each in transcripts)
