import pytest
from support.model_meter import RecordingMeter

from ksi.errors import Cancelled, PluginError
from ksi.llm.adapter import as_chat_model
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
