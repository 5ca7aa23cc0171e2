"""A finished response, as the server-sent events that each API would have sent for it."""

import json


def event_stream(events):
    """Each event is JSON, or a line's bytes as they are."""
    return b"".join(each if isinstance(each, bytes) else _event(each) for each in events)


def _event(value):
    name = f"event: {value['type']}\n" if "type" in value else ""
    return f"{name}data: {json.dumps(value, ensure_ascii=False)}\n\n".encode(errors="replace")


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def messages_events(response):
    usage = response.get("usage")
    start = {"id": "msg_1", "type": "message", **response, "content": [], "stop_reason": None}
    yield {"type": "message_start", "message": start | {"usage": usage and usage | _BARELY_BEGUN}}
    yield {"type": "ping"}
    for index, block in enumerate(response["content"]):
        empty, deltas = _block_deltas(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": response["stop_reason"], "stop_sequence": None}
    written = usage and {"output_tokens": usage["output_tokens"]}
    yield {"type": "message_delta", "delta": ending, "usage": written}
    yield {"type": "message_stop"}


_BARELY_BEGUN = {"output_tokens": 1}


def _block_deltas(block):
    if block["type"] == "tool_use":
        parts = halves(json.dumps(block["input"]))
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in parts]
    key = block["type"]
    deltas = [{"type": f"{key}_delta", key: part} for part in halves(block[key])]
    if key == "text":
        return {"text": ""}, deltas
    signature = {"type": "signature_delta", "signature": block["signature"]}
    return {"thinking": "", "signature": ""}, [*deltas, signature]


def responses_events(response):
    response = {"id": "resp_1", "object": "response", **response}
    begun = response | {"status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": begun}
    for index, item in enumerate(response["output"]):
        place = {"output_index": index}
        empty = {"content": []} if item["type"] == "message" else {}
        yield {"type": "response.output_item.added", **place, "item": item | empty}
        for part in item.get("content", ()):
            for half in halves(part.get("text", "")):
                within = {**place, "item_id": item["id"], "content_index": 0}
                yield {"type": "response.output_text.delta", **within, "delta": half}
        yield {"type": "response.output_item.done", **place, "item": item}
    yield {"type": f"response.{response['status']}", "response": response}


def chat_events(response, *, with_usage=True, whole_calls=False):
    """With `whole_calls`, each tool call comes in one piece and without an index."""

    def chunk(delta, reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return {"model": response["model"], "choices": [choice]}

    [choice] = response["choices"]
    message = choice["message"]
    yield chunk({"role": "assistant"})
    for block in message.get("reasoning_details", ()):
        bare = {"type": block["type"], "index": 0}
        parts = [*({"text": half} for half in halves(block["text"])), block | {"text": ""}]
        yield from (chunk({"reasoning_details": [bare | part]}) for part in parts)
    for key in ("reasoning_content", "reasoning", "content"):
        yield from (chunk({key: half}) for half in halves(message.get(key) or "") if half)
    for index, call in enumerate(message.get("tool_calls", ())):
        if whole_calls:
            yield chunk({"tool_calls": [call]})
            continue
        first, rest = halves(call["function"]["arguments"])
        start = call | {"index": index, "function": call["function"] | {"arguments": first}}
        yield chunk({"tool_calls": [start]})
        yield chunk({"tool_calls": [{"index": index, "function": {"arguments": rest}}]})
    yield chunk({}, choice["finish_reason"])
    if with_usage and "usage" in response:
        yield {"model": response["model"], "choices": [], "usage": response["usage"]}
    yield b"data: [DONE]\n\n"
