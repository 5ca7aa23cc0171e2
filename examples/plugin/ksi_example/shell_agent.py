"""A small agent with one tool. It reads its task on standard input, and prints its answer.

It runs inside the sandbox, so it uses only the standard library.
"""

import json
import os
import subprocess
import sys
from urllib.request import Request, urlopen

BASH = {
    "name": "bash",
    "description": "Run a shell command",
    "parameters": {"type": "object", "properties": {"command": {"type": "string"}}},
}


def ask(messages):
    tools = [{"type": "function", "function": BASH}]
    body = {"model": os.environ.get("KSI_MODEL"), "messages": messages, "tools": tools}
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    request = Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]


def main():
    messages = [{"role": "user", "content": sys.stdin.read()}]
    while (reply := ask(messages)).get("tool_calls"):
        messages.append(reply)
        for call in reply["tool_calls"]:
            output = subprocess.getoutput(json.loads(call["function"]["arguments"])["command"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": output or "ok"})
    print(reply["content"])


if __name__ == "__main__":
    main()
