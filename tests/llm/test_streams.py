import json
import time
from dataclasses import replace

import pytest
from support.model_meter import RecordingMeter
from support.model_server import Call, Raw, Say
from support.model_streams import event_stream

from ksi.llm.chat import ChatRequest, ToolSchema, UserTurn

WORK = ChatRequest("", [UserTurn("go")], [ToolSchema("bash", "Run it.", {"type": "object"})])
DONE = b"data: [DONE]\n\n"


def chunk(reason=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": reason}]}


def call(name=None, arguments=None, **fields):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def test_a_stream_cut_anywhere_gives_the_whole_reply_and_is_charged(server, model):
    server.script = lambda asked: Say("Zoë ✓", (Call("bash", {"cmd": "ls"}),), thinking="hm")
    for hundredths in range(0, 100, 7):
        cuts, meter, billed = [hundredths], RecordingMeter(), len(server.billed)
        server.cut = lambda size, cuts=cuts: size * cuts.pop() // 100 if cuts else None
        reply = model.chat(WORK, meter)
        assert reply.text == "Zoë ✓"
        assert [json.loads(each.arguments) for each in reply.tool_calls] == [{"cmd": "ls"}]
        assert len(meter.charges) == len(server.billed) - billed
        assert meter.charges[0].estimated or len(meter.charges) == 1


def test_a_stream_that_ends_quietly_before_its_reply_does_is_sent_again(server, meter):
    server.inject(Raw(iter([event_stream([chunk(content="The answer is 4")])])))
    assert server.model().chat(WORK, meter).text == "ok"
    assert [charge.estimated for charge in meter.charges] == [True, False]


def test_a_reply_whose_usage_was_lost_is_not_paid_for_again(server, meter):
    server.inject(Raw(iter([event_stream([chunk(content="42"), chunk("stop")]) + b'data: {"us'])))
    assert server.model().chat(WORK, meter).text == "42"
    assert [charge.estimated for charge in meter.charges] == [True]


def test_an_error_in_the_middle_of_a_stream_is_a_fault(server, meter):
    failure = chunk("error") | {"error": {"code": 502, "message": "Provider disconnected"}}
    server.inject(Raw(event_stream([chunk(content="The answer"), failure, DONE])))
    assert server.model().chat(WORK, meter).text == "ok"


def test_a_reply_may_take_longer_than_the_limit_on_silence(server, meter):
    def slowly():
        for line in [b": keep-alive\n\n", chunk(content="a")] * 6:
            time.sleep(0.1)
            yield event_stream([line])
        yield DONE

    server.inject(Raw(slowly()))
    assert server.model().chat(replace(WORK, timeout_sec=1), meter).text == "aaaaaa"


@pytest.mark.parametrize(
    "events",
    [
        [call("bash", "", index=0), call("bash", "", index=1), call(None, '{"n": 1}', index=0),
         call(None, '{"n": 2}', index=1)],
        [call("bash", '{"n": 1}', id="a", index=0), call("bash", '{"n": 2}', id="b", index=0)],
        [call("bash", '{"n"', id="a"), call("bash", ": 1}", id="a"),
         call("bash", {"n": 2}, id="b")],
        [call("bash", '{"n": 1}', id=""), call("bash", '{"n": 2}', id="")],
    ],
    ids=["interleaved", "one index", "no index", "no index and no id"],
)  # fmt: skip
def test_parallel_calls_stay_apart_however_they_are_streamed(server, meter, events):
    server.inject(Raw(event_stream([{"choices": []}, *events, chunk("stop"), DONE])))
    calls = server.model().chat(WORK, meter).tool_calls
    assert [json.loads(each.arguments) for each in calls] == [{"n": 1}, {"n": 2}]
    assert calls[0].id != calls[1].id


def test_thinking_in_a_list_of_content_is_left_out(server, meter):
    thinking = [{"type": "thinking", "thinking": [{"type": "text", "text": "42?"}]}]
    server.inject(Raw(event_stream([chunk(content=thinking), chunk("stop", content="41")])))
    assert server.model().chat(WORK, meter).text == "41"
