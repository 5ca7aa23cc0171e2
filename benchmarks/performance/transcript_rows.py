"""What `ksi learn` costs as its logs grow."""

import json
import os

from loop_rows import with_wordy_forums
from measure import KSI, require, served, show, timed
from wordy import prose

_COMMANDS = 10


def _messages(seed):
    """A conversation of 12 KB."""
    yield {"role": "user", "content": prose(seed, 500)}
    for step in range(_COMMANDS):
        call = {"type": "tool_use", "id": f"c{step}", "name": "bash"}
        result = {"type": "tool_result", "tool_use_id": f"c{step}"}
        command, output = prose(f"{seed} in {step}", 100), prose(f"{seed} out {step}", 1_000)
        yield {"role": "assistant", "content": [call | {"input": {"command": command}}]}
        yield {"role": "user", "content": [result | {"content": output}]}
    yield {"role": "assistant", "content": prose(f"{seed} answer", 500)}


def _write_sessions(path, megabytes):
    """In the shape of Claude Code's logs, where messages are 2% of the bytes."""
    filler, sessions = prose("filler", 33_000), 0
    with path.open("w") as file:
        while file.tell() < megabytes * 1_000_000:
            sessions += 1
            for message in _messages(sessions):
                for kind, body in ((message["role"], message), ("attachment", filler)):
                    print(
                        json.dumps({"type": kind, "sessionId": sessions, "message": body}),
                        file=file,
                    )
    return sessions


def _learn(server, folder, count):
    cost = timed([*KSI, "learn", "logs.jsonl", *server.flags()], folder)
    require(f"{count:,} new" in cost.output and "Dropped" not in cost.output, cost.output[-1000:])
    require(len(server.billed) >= count / 10, "few calls")
    return cost


def logs():
    """ksi learn on one session log of 1 GB (KSI_MEGABYTES chooses the size)"""
    megabytes = int(os.environ.get("KSI_MEGABYTES", "1000"))
    with served(with_wordy_forums(None)) as (server, folder):
        sessions = _write_sessions(folder / "logs.jsonl", megabytes)
        cost = _learn(server, folder, sessions)
    figures = f"{cost.seconds:.0f} s, {cost.cpu_seconds:.0f} s of CPU, {cost.megabytes:.0f} MB"
    show(f"{megabytes:,} MB, {sessions:,} sessions", figures)


def transcripts():
    """ksi learn on scored conversations of 12 KB (KSI_SIZES chooses how many)"""
    sizes = [int(each) for each in os.environ.get("KSI_SIZES", "200,2000").split(",")]
    figures = {}
    for count in sizes:
        with served(with_wordy_forums(None)) as (server, folder):
            with (folder / "logs.jsonl").open("w") as file:
                for number in range(count):
                    record = {"messages": list(_messages(number)), "score": number % 2}
                    print(json.dumps(record), file=file)
            cost = _learn(server, folder, count)
            calls, tokens = len(server.billed), server.total_billed.total
        figures[count] = (calls, tokens, cost.cpu_seconds)
        spent = f"{calls} calls, {tokens:,} tokens, {cost.cpu_seconds:.1f} s of CPU"
        show(f"{count:,} transcripts", f"{spent}, {cost.megabytes:.0f} MB")
    ratios = (b / a for a, b in zip(figures[min(sizes)], figures[max(sizes)], strict=True))
    show("ratios", "{:.1f} in calls, {:.1f} in tokens, {:.1f} in CPU".format(*ratios))
