"""One conversation, written in each of the three formats, gives the same steps."""

import pytest
from anthropic.types import Message
from openai.types.chat import ChatCompletion

from ksi.errors import InputError
from ksi.tokens import Charge, TokenUsage
from ksi.transcripts.messages import read_messages, read_usage

ARGUMENTS = '{"query": "select 1"}'
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "How many?"}]},
    {
        "role": "assistant",
        "content": "Looking.",
        "tool_calls": [{"id": "c", "function": {"name": "sql", "arguments": ARGUMENTS}}],
    },
    {"role": "tool", "tool_call_id": "c", "content": "1"},
    {"role": "user", "content": "Sure?"},
    {"role": "assistant", "content": "One."},
]
RESPONSES = [
    {"role": "developer", "content": "Be brief."},
    {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "How many?"}]},
    {"type": "reasoning", "summary": [], "encrypted_content": "x"},
    {"role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]},
    {"type": "function_call", "call_id": "c", "name": "sql", "arguments": ARGUMENTS},
    {"type": "function_call_output", "call_id": "c", "output": "1"},
    {"role": "user", "content": "Sure?"},
    {"object": "response", "output": [{"type": "message", "role": "assistant", "content": "One."}]},
]
ANTHROPIC = [
    {"role": "system", "content": [{"type": "text", "text": "Be brief."}]},
    {"role": "user", "content": "How many?"},
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "Hm.", "signature": "x"},
            {"type": "text", "text": "Looking."},
            {"type": "tool_use", "id": "c", "name": "sql", "input": {"query": "select 1"}},
        ],
    },
    {
        "role": "user",
        "content": [
            {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "1"}]},
            {"type": "text", "text": "Sure?"},
        ],
    },
    {"role": "assistant", "content": "One."},
]
COMPLETION = ChatCompletion.model_validate(
    {
        "id": "1",
        "object": "chat.completion",
        "created": 0,
        "model": "gpt-4o-mini",
        "choices": [{"index": 0, "finish_reason": "stop", "message": CHAT[-1]}],
        "usage": {
            "prompt_tokens": 100,
            "completion_tokens": 7,
            "total_tokens": 107,
            "prompt_tokens_details": {"cached_tokens": 60},
        },
    }
)
MESSAGE = Message.model_validate(
    {
        "id": "1",
        "type": "message",
        "role": "assistant",
        "model": "claude-haiku-4-5",
        "content": [{"type": "text", "text": "One."}],
        "usage": {"input_tokens": 40, "output_tokens": 7, "cache_read_input_tokens": 60},
    }
)


@pytest.mark.parametrize(
    "messages",
    [
        CHAT,
        RESPONSES,
        ANTHROPIC,
        [*CHAT[:-1], COMPLETION],
        [*CHAT[:-1], COMPLETION.choices[0].message],
        [*ANTHROPIC[:-1], MESSAGE],
        [*ANTHROPIC[:-1], {"role": "assistant", "content": MESSAGE.content}],
    ],
)
def test_every_format_gives_the_same_conversation(messages):
    conversation = read_messages(messages)
    assert (conversation.system, conversation.prompt) == (["Be brief."], ["How many?"])
    assert conversation.answer == "One."
    assert conversation.steps == [
        {"type": "message", "text": "Looking."},
        {
            "type": "tool_call",
            "tool_name": "sql",
            "tool_input": {"query": "select 1"},
            "tool_output": "1",
            "is_error": False,
        },
        {"type": "user_message", "text": "Sure?"},
        {"type": "message", "text": "One."},
    ]


def test_malformed_arguments_images_and_errors_are_kept_readable():
    image = {"type": "image", "source": {"data": "AAAA"}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": [image], "is_error": True}
    call = {"type": "function_call", "call_id": "c", "name": "look", "arguments": '{"a": '}
    (step,) = read_messages([call, {"role": "user", "content": [result]}]).steps
    assert step["tool_input"] == {"input": '{"a": '}
    assert (step["tool_output"], step["is_error"]) == ("[image]", True)


def test_cached_tokens_are_counted_once_and_a_response_names_its_model():
    tokens = TokenUsage(40, 7, cache_read_input_tokens=60)
    responses = {"input_tokens": 100, "output_tokens": 7}
    responses["input_tokens_details"] = {"cached_tokens": 60}
    assert read_usage([COMPLETION, MESSAGE, COMPLETION.usage, MESSAGE.usage, responses]) == [
        Charge(tokens, "openai/gpt-4o-mini"),
        Charge(tokens, "anthropic/claude-haiku-4-5"),
        *[Charge(tokens)] * 3,
    ]


@pytest.mark.parametrize("messages", ["hello", ["hello"], [{"text": "hello"}], CHAT[0], 3])
def test_other_things_are_refused(messages):
    with pytest.raises(InputError, match="chat message"):
        read_messages(messages)
    with pytest.raises(InputError, match="usage must be"):
        read_usage(messages)
