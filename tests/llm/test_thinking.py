import json
from dataclasses import replace

import pytest
from support.model_server import Raw, Say

from ksi.llm.build import build_model
from ksi.llm.chat import ChatRequest, ToolSchema, UserTurn
from ksi.llm.settings import ModelSettings
from ksi.llm.thinking import split_thinking
from ksi.llm.written_calls import find_written_calls

QUESTION = ChatRequest("", [UserTurn("go")], max_output_tokens=8000, room_to_think=True)
PARAMETERS = {"properties": {"command": {"type": "string"}, "limit": {"type": "integer"}}}
BASH = ToolSchema("bash", "Run it.", PARAMETERS)
LS = '{"name": "bash", "arguments": {"command": "ls"}}'


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("Could be 42. No…</think>41", "41"),
        ("\n<think>{42}</think>\n\n41", "41"),
        ("<think>It could be 42, or", ""),
        ("[THINK]42[/THINK]41", "41"),
        ("<thought>42</thought>41", "41"),
        ('{"a": 42} is wrong\n</think>\n{"a": 41}', '{"a": 41}'),
        ('{"text": "strip </think> first"}', None),
        ("The parser looks for `</think>` now.", None),
        ("It removes <think>this</think> part.", None),
    ],
)
def test_only_the_answer_is_left(text, answer):
    assert split_thinking(text)[1] == (text if answer is None else answer)


def thinker(tokens):
    def script(asked):
        fits = asked.max_tokens > tokens
        thinking = "hmm " * min(tokens, asked.max_tokens)
        return Say("41" if fits else "", stop="end" if fits else "length", thinking=thinking)

    return script


def limits_sent(server):
    return [asked.max_tokens for asked in server.requests]


def test_a_model_cut_off_in_thought_gets_more_room_and_keeps_it(server, model, meter):
    server.script = thinker(40_000)
    assert [model.chat(QUESTION, meter).text for _ in range(2)] == ["41", "41"]
    assert limits_sent(server)[-3:] == [32_000, 64_000, 64_000]
    assert [charge.usage for charge in meter.charges] == server.billed


def test_room_grows_only_so_far(server, meter):
    server.script = thinker(10**5)
    for _ in range(2):
        assert server.model().chat(QUESTION, meter).stop == "length"
    assert limits_sent(server) == [8000, 32_000, 64_000, 64_000]


def test_thinking_that_the_template_opened_is_known_when_it_is_cut_off(server, meter):
    server.inject("42? No.</think>41", Say("It could be 42, or", stop="length"))
    fixed = replace(QUESTION, room_to_think=False)
    assert [server.model().chat(fixed, meter).text for _ in range(2)] == ["41", ""]


def test_a_model_that_rambles_gets_no_more_room(server, meter):
    server.script = lambda asked: Say("and so on " * 50, stop="length")
    server.model().chat(QUESTION, meter)
    assert limits_sent(server) == [8000]


@pytest.mark.parametrize("flag", [20_000, 500])
def test_the_users_limit_is_obeyed(server, meter, flag):
    server.script = thinker(30_000)
    build_model(ModelSettings(max_output_tokens=flag), server.environment()).chat(QUESTION, meter)
    assert limits_sent(server) == [flag]


def test_a_limit_for_short_answers_leaves_a_knowledge_call_its_room(server, meter):
    server.script = thinker(10_000)
    build_model(ModelSettings(max_output_tokens=32), server.environment()).chat(QUESTION, meter)
    assert limits_sent(server) == [8000, 32_000]


def test_a_callers_own_limit_is_kept(server, meter):
    server.script = thinker(30_000)
    server.model("openai").chat(replace(QUESTION, room_to_think=False), meter)
    assert limits_sent(server) == [8000]


def message(phase, text):
    return {"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]}


def test_commentary_is_never_the_answer(server, meter):
    """openai.types.responses.ResponseOutputMessage.phase"""
    remark = message("commentary", '{"operations": []}')
    server.inject(
        Raw({"output": [remark]}), Raw({"output": [remark, message("final_answer", "41")]})
    )
    assert server.model("openai").chat(QUESTION, meter).text == "41"


@pytest.mark.parametrize(
    "text",
    [
        LS,
        f"[TOOL_CALLS][{LS}]",
        f"I will look.\n```json\n{LS}\n```",
        f"I will look.\n<tool_call>\n{LS}\n</tool_call>",
        '<|python_tag|>{"type": "function", "name": "bash", "parameters": {"command": "ls"}}',
        json.dumps({"function": {"name": "bash", "arguments": '{"command": "ls"}'}}),
        "<tool_call><function=bash>\n<parameter=command>\nls\n</parameter>\n</function></tool_call>",
    ],
)
def test_a_call_written_as_text_is_a_call(text):
    [call] = find_written_calls(text, [BASH])
    assert (call.name, json.loads(call.arguments)) == ("bash", {"command": "ls"})


@pytest.mark.parametrize(
    "text",
    ['{"name": "Ada", "arguments": {}}', f"I ran {LS}, and it worked.", '[1, "a"]', "{" * 9999],
)
def test_an_answer_that_holds_json_is_no_call(text):
    assert find_written_calls(text, [BASH]) == ()
