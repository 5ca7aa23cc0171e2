"""`ksi FLAGS` with a scripted model on the driver's loopback, which no other node can reach.

With HALT_AT set, it says so when that many attempts are halfway, and holds them until its
standard input ends.
"""

import json
import os
import re
import sys
import threading
from pathlib import Path

from ksi.cli import main
from support.model_server import Call, ModelServer
from support.served_loop import with_citing_forums


def halt():
    print("halfway", flush=True)
    sys.stdin.read()


def agent(asked):
    """Copies its own word, and in a later generation the word that a search turns up."""
    if asked.step == 0:
        return Call("bash", {"command": "cp word.txt answer.txt; cat word.txt"})
    if asked.step == 1 and halfway and next(arrivals, None) is not None:
        halfway.wait()
    if asked.step == 1 and "search_memory" in asked.tools:
        return Call("search_memory", {"query": "wanted word"})
    if asked.step == 2 and (found := re.search(r"wanted word is (\w+)", asked.last)):
        return Call("bash", {"command": f"echo {found[1]} > answer.txt"})
    return "Done."


if __name__ == "__main__":
    halt_at = int(os.environ.get("HALT_AT", 0))
    arrivals = iter(range(halt_at))
    halfway = halt_at and threading.Barrier(halt_at, halt)
    with ModelServer(with_citing_forums(agent)) as server:
        os.environ.update(server.environment("anthropic"))
        code = main(sys.argv[1:])
    steps = [(asked.step, asked.text) for asked in server.requests if asked.tools]
    Path("served.json").write_text(
        json.dumps({"repeated": len(steps) - len(set(steps)), "tokens": server.total_billed.total})
    )
    sys.exit(code)
