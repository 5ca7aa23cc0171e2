from dataclasses import replace

import pytest
from support.loop_rig import run_loop, tasks_named
from support.model_meter import RecordingMeter

from ksi.errors import Cancelled, PluginError
from ksi.llm.build import as_chat_model
from ksi.llm.chat import ChatRequest, Reply, UserTurn
from ksi.tokens import Charge, LLMResponse, TokenUsage

SCHEMA = {"name": "post", "schema": {"type": "object"}}
ASK = ChatRequest("rules", [UserTurn("question")], json_schema=SCHEMA, temperature=0.0)


class Minimal:
    def call(self, system, user):
        return LLMResponse(f"{system}|{user}", TokenUsage(3, 4))


class Full:
    supports_json_schema = True
    context_tokens = 4000
    model = "acme/large"

    def call(self, *, system, user, **kwargs):
        return LLMResponse("", TokenUsage(), parsed=kwargs, truncated=True)


def test_a_chat_model_is_used_as_it_is(server):
    assert as_chat_model(server.model()) is server.model()


def test_a_minimal_caller_gets_the_prompt_verbatim_and_is_charged(meter):
    model = as_chat_model(Minimal())
    assert model.chat(ASK, meter).text == "rules|question"
    assert meter.charges == [Charge(TokenUsage(3, 4))]
    assert (model.supports_tools, model.context_tokens) == (False, 128_000)


def test_a_conversation_is_flattened_in_order(meter):
    turns = [UserTurn("one"), Reply("two"), UserTurn("three")]
    text = as_chat_model(Minimal()).chat(ChatRequest("", turns), meter).text
    assert text == "|[user]\none\n\n[assistant]\ntwo\n\n[user]\nthree"


def test_a_full_caller_gets_the_keywords_and_keeps_its_attributes():
    model = as_chat_model(Full())
    response = model.call("s", "u", json_schema=SCHEMA, temperature=0.0, model="small")
    expected = {"json_schema": SCHEMA, "max_tokens": 4096, "temperature": 0.0, "model": "small"}
    assert (response.parsed, response.truncated) == (expected, True)
    assert (model.name, model.context_tokens) == ("acme/large", 4000)


def test_the_schema_goes_only_to_a_caller_that_supports_it(meter):
    caller = Full()
    caller.supports_json_schema = False
    assert "json_schema" not in as_chat_model(caller).chat(ASK, meter).text


def test_a_stopped_run_calls_nothing():
    with pytest.raises(Cancelled):
        as_chat_model(Minimal()).chat(ASK, RecordingMeter(calls_allowed=0))


@pytest.mark.parametrize("returned", ["text", LLMResponse("a", None), LLMResponse(5, TokenUsage())])
def test_a_wrong_return_value_names_the_class(meter, returned):
    class Sloppy:
        def call(self, system, user):
            return returned

    with pytest.raises(PluginError, match=r"Sloppy\.call"):
        as_chat_model(Sloppy()).chat(ASK, meter)


class Thinker:
    def __init__(self, context_tokens=128_000):
        self.context_tokens = context_tokens
        self.limits = []

    def call(self, system, user, max_tokens):
        self.limits.append(max_tokens)
        if max_tokens < 10_000:
            return LLMResponse("<think>Perhaps {", TokenUsage(1, max_tokens), truncated=True)
        return LLMResponse("<think>Perhaps {1}.</think>{}", TokenUsage(1, 10_000))


KNOWLEDGE_CALL = replace(ASK, room_to_think=True)


def test_a_caller_whose_thinking_is_cut_off_gets_more_room_and_keeps_it(meter):
    caller = Thinker()
    model = as_chat_model(caller)
    assert [model.chat(KNOWLEDGE_CALL, meter).text for _ in range(2)] == ["{}", "{}"]
    assert caller.limits == [4096, 28_096, 28_096]


def test_a_callers_room_to_think_stays_inside_its_window(meter):
    caller = Thinker(context_tokens=8000)
    assert as_chat_model(caller).chat(KNOWLEDGE_CALL, meter).stop == "length"
    assert len(caller.limits) == 2
    assert 7900 < caller.limits[1] < 8000


def test_a_caller_that_takes_no_limit_is_not_paid_twice_for_a_cut_off(meter):
    class Fixed:
        def call(self, system, user):
            return LLMResponse("<think>Perhaps", TokenUsage(1, 9), truncated=True)

    as_chat_model(Fixed()).chat(KNOWLEDGE_CALL, meter)
    assert len(meter.charges) == 1


def test_a_runs_reply_limit_holds_for_a_callers_knowledge_calls():
    caller = Thinker()
    run_loop(tasks_named("a"), llm=caller, num_generations=1, max_output_tokens=700)
    assert set(caller.limits) == {700}
