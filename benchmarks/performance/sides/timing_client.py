"""Times calls to OPENAI_BASE_URL over one connection, and prints the seconds as JSON."""

import json
import os
import time
from collections import defaultdict
from http.client import HTTPConnection
from urllib.parse import urlsplit

url = urlsplit(os.environ["OPENAI_BASE_URL"])
connection = HTTPConnection(url.netloc)
times = defaultdict(list)
for number in range(200):
    streams = number % 2 == 1
    messages = [{"role": "user", "content": "forty kilobytes " * 2500}]
    body = json.dumps({"model": "tiny", "messages": messages, "stream": streams}).encode()
    started = time.perf_counter()
    headers = {"Content-Type": "application/json"}
    connection.request("POST", f"{url.path}/chat/completions", body, headers)
    response = connection.getresponse()
    assert response.status == 200 and response.read(1)
    if streams:
        times["a stream's first byte"].append(time.perf_counter() - started)
    response.read()
    times["a whole stream" if streams else "a plain call"].append(time.perf_counter() - started)
print(json.dumps(times))
