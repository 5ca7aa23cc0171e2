#!/bin/bash
python3 - <<'PYTHON' > /app/errors.json
import collections, json
lines = [line.split() for line in open("/app/service.log")]
print(json.dumps(collections.Counter(words[2] for words in lines if words[1] == "ERROR")))
PYTHON
