import json
from dataclasses import replace
from typing import Literal

import pytest
from pydantic import BaseModel, Field
from support.model_server import Call, Fail, ModelServer, Raw, Say

from ksi.errors import ModelError
from ksi.llm.chat import (
    ChatRequest,
    Reply,
    ToolCall,
    ToolResult,
    ToolSchema,
    ToolsUnsupported,
    UserTurn,
)

BASH = ToolSchema("bash", "Run it.", {"type": "object", "properties": {"cmd": {"type": "string"}}})
HELLO = ChatRequest("Be brief.", [UserTurn("hello")], temperature=0.7, seed=1)
WORK = replace(HELLO, tools=[BASH])
STREAMED = ("stream", "stream_options")
THOUGHTFUL = Say("Looking.", (Call("bash", {"cmd": "ls"}), Call("bash")), thinking="hmm")


class Claim(BaseModel):
    title: str = Field(max_length=80)
    kind: Literal["fact", "pitfall"] = "fact"
    maximum: int | None = Field(None, ge=1, le=9)


class Post(BaseModel):
    best: Claim = Field(description="The strongest.")
    claims: list[Claim] = Field(min_length=2, max_length=3)
    essay: str = Field("", max_length=5000)


POST = {"name": "task post", "schema": Post.model_json_schema()}


def step(model, turns, meter):
    reply = model.chat(replace(WORK, turns=turns), meter)
    # The agent's journal stores replies as JSON.
    reply = replace(reply, opaque=json.loads(json.dumps(reply.opaque)))
    results = tuple(ToolResult(call.id, "a.txt") for call in reply.tool_calls)
    turns += [reply, UserTurn(results=results)]
    return reply


def test_a_tool_conversation_is_accepted_cached_and_charged_as_billed(server, model, meter):
    server.script = lambda asked: THOUGHTFUL
    turns = [UserTurn("list the files")]
    replies = [step(model, turns, meter) for _ in range(5)]

    assert server.rejected == []
    assert server.requests[-1].results == ["a.txt"] * 8
    assert [json.loads(call.arguments) for call in replies[0].tool_calls] == [{"cmd": "ls"}, {}]
    assert [charge.usage for charge in meter.charges] == server.billed
    assert {(charge.model, charge.estimated) for charge in meter.charges} == {(model.name, False)}
    for before, after in zip(server.billed, server.billed[1:], strict=False):
        assert after.cache_read_input_tokens == before.total - before.output_tokens


def test_reasoning_is_sent_back(server, provider, model, meter):
    server.inject(THOUGHTFUL)
    turns = [UserTurn("go")]
    step(model, turns, meter)
    step(model, turns, meter)
    field = {"anthropic": "signature", "openai": "encrypted_content"}.get(provider)
    assert f'"{field or "reasoning_content"}":' in json.dumps(server.requests[1].body)
    assert server.rejected == []


def test_thinking_that_an_edited_history_invalidates_is_dropped_once(server, meter):
    server.script = lambda asked: THOUGHTFUL
    model, turns = server.model("anthropic"), [UserTurn("go")]
    step(model, turns, meter)
    step(model, turns, meter)
    turns[2] = UserTurn(results=tuple(replace(r, content="[cut]") for r in turns[2].results))
    for _ in range(3):
        step(model, turns, meter)
    assert len(server.rejected) == 1
    assert json.dumps(server.requests[-1].body).count('"signature"') == 2


def test_a_reply_whose_calls_were_removed_is_sent_without_them(server, model, meter):
    server.inject(THOUGHTFUL)
    edited = replace(model.chat(WORK, meter), tool_calls=())
    model.chat(replace(WORK, turns=[*WORK.turns, edited, UserTurn("go on")]), meter)
    assert server.requests[-1].messages[1].calls == ()


def test_a_history_with_blank_and_malformed_turns_can_be_sent(server, model, meter):
    calls = (ToolCall("a", "bash", '{"cmd": '), ToolCall("b", "bash", "[1]"))
    results = (ToolResult("a", "", is_error=True), ToolResult("b", "\ud800\0"))
    turns = [UserTurn(""), Reply(""), UserTurn("go"), Reply(" ", calls), UserTurn("\n", results)]
    assert model.chat(replace(WORK, system="", turns=turns), meter).text == "ok"
    assert server.rejected == []


def test_an_unanswered_tool_call_is_an_error_of_that_request(model, meter):
    turns = [UserTurn("go"), Reply("", (ToolCall("a", "bash", "{}"),)), UserTurn("well?")]
    with pytest.raises(ModelError, match="No tool output"):
        model.chat(replace(WORK, turns=turns), meter)


def test_a_lone_question_pays_for_caching_only_its_system_prompt(server, meter):
    server.model("anthropic").chat(HELLO, meter)
    body = server.requests[0].body
    assert "cache_control" in body["system"][0]
    assert "cache_control" not in json.dumps(body["messages"])


def test_a_pydantic_schema_is_adapted_and_its_limits_still_reach_the_model(server, provider, model):
    server.inject({"claims": []})
    assert model.call("s", "u", json_schema=POST).parsed == {"claims": []}
    assert server.rejected == []
    assert POST["schema"] == Post.model_json_schema()
    claim = server.requests[0].schema["$defs"]["Claim"]["properties"]
    assert list(claim) == ["title", "kind", "maximum"]
    if provider == "openai-compatible":
        assert claim["title"]["maxLength"] == 80
        assert "maxLength" not in server.requests[0].schema["properties"]["essay"]
    else:
        assert "maxLength: 80" in claim["title"]["description"]


def test_a_refused_schema_is_left_out_from_then_on_but_others_are_not(server, model):
    server.inject(Fail(400, "json_schema is not supported"))
    for schema in (POST, POST, {**POST, "name": "other"}):
        model.call("s", "u", json_schema=schema)
    assert [bool(asked.schema) for asked in server.requests] == [True, False, False, True]


def test_a_server_that_refuses_tools_switches_them_off(server, meter):
    server.inject(Fail(400, "library/tiny:latest does not support tools"))
    model = server.model()
    with pytest.raises(ToolsUnsupported):
        model.chat(WORK, meter)
    assert not model.supports_tools


@pytest.mark.parametrize(
    ("provider", "name", "samples", "reasons"),
    [
        ("anthropic", "claude-sonnet-4-6", False, True),
        ("anthropic", "claude-opus-5", False, True),
        ("openai", "gpt-4o-mini", True, False),
        ("openai", "o3", False, True),
    ],
)
def test_known_models_get_only_what_they_accept(server, meter, provider, name, samples, reasons):
    model = server.model(provider, MODEL=name, REASONING_EFFORT="high")
    model.chat(replace(HELLO, temperature=1.5), meter)
    assert server.rejected == []
    body = server.requests[0].body
    assert ("temperature" in body, '"effort": "high"' in json.dumps(body)) == (samples, reasons)


def test_refused_parameters_are_learned(server, meter):
    server.inject(
        Fail(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        Fail(400, "Unsupported value: 'temperature' does not support 0.7 with this model."),
        Fail(422, "extra field: seed"),
    )
    for _ in range(2):
        server.model().chat(HELLO, meter)
    assert len(server.requests) == 5
    assert server.requests[-1].body.keys() == {
        "model",
        "messages",
        "max_completion_tokens",
        *STREAMED,
    }


def test_a_refusal_that_only_mentions_a_parameter_teaches_nothing(server, meter):
    server.inject(*[Fail(400, "bad input: 'the temperature outside'")] * 2)
    with pytest.raises(ModelError):
        server.model().chat(HELLO, meter)
    server.model().chat(HELLO, meter)
    assert server.requests[-1].body["temperature"] == 0.7


def test_a_huge_reply_limit_is_cut_to_the_models(server, model, meter):
    for _ in range(2):
        model.chat(replace(HELLO, max_output_tokens=10**6), meter)
    assert [asked.max_tokens for asked in server.requests] == [64_000] * 2
    assert len(server.rejected) <= 1


def test_the_reply_limit_leaves_room_for_the_prompt(meter):
    with ModelServer(context_tokens=2048) as server:
        server.model().chat(ChatRequest("", [UserTurn("abc" * 1000)]), meter)
    assert server.requests[0].max_tokens == 1048


@pytest.mark.parametrize(
    ("pages", "expected"),
    [
        ({"/v1/models": {"data": [None, {"id": "tiny", "context_length": 9000}]}}, 9000),
        ({"/props": {"default_generation_settings": {"n_ctx": 2048}}}, 2048),
        ({"/api/ps": {"models": [{"name": "tiny:latest", "context_length": 3000}]}}, 3000),
        ({"/api/ps": {"models": []}, "/api/show": {"parameters": "num_ctx   16384"}}, 16384),
        ({"/v1/models": b"<html>"}, 128_000),
    ],
)
def test_the_context_window_is_learned_from_the_server(pages, expected):
    with ModelServer(pages=pages) as server:
        assert server.model().context_tokens == expected
    assert server.requests == []


def test_a_loose_servers_reply_is_made_regular(server, meter):
    call = {"function": {"name": "bash", "arguments": {"cmd": "ls"}}}
    message = {"content": "<think>{a}</think>\nhi \ud800", "tool_calls": [call, call]}
    server.inject(Raw({"choices": [{"message": message}]}))
    reply = server.model().chat(WORK, meter)
    assert reply.text == "hi ?"
    assert len({call.id for call in reply.tool_calls}) == 2
    assert reply.tool_calls[0].arguments == '{"cmd": "ls"}'
