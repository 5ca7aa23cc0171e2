"""The least that the work takes: the OpenAI SDK, a subprocess for each command, and no records."""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from openai import OpenAI

base_url, tasks, workers, grade = sys.argv[1:]
client = OpenAI(base_url=base_url, api_key="none")
parameters = {"type": "object", "properties": {"command": {"type": "string"}}}
tools = [{"type": "function", "function": {"name": "bash", "parameters": parameters}}]


def bash(command, folder):
    return subprocess.run(["bash", "-c", command], cwd=folder, capture_output=True, text=True)


def solve(number):
    messages = [{"role": "user", "content": f"Do task {number}."}]
    with tempfile.TemporaryDirectory() as folder:
        while True:
            reply = client.chat.completions.create(model="tiny", messages=messages, tools=tools)
            message = reply.choices[0].message
            if not message.tool_calls:
                return bash(grade, folder).returncode == 0
            messages.append(message.model_dump(exclude_none=True))
            for call in message.tool_calls:
                output = bash(json.loads(call.function.arguments)["command"], folder).stdout
                messages.append({"role": "tool", "tool_call_id": call.id, "content": output})


with ThreadPoolExecutor(int(workers)) as pool:
    print("solved", sum(pool.map(solve, range(int(tasks)))))
