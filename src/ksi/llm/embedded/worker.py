"""The child process that holds llama.cpp: one JSON request a line in, one answer a line out."""

import json
import os
import queue
import sys
import tempfile
import threading
from contextlib import chdir
from typing import Any, NoReturn


def main(model_path: str, context_tokens: int, threads: int) -> NoReturn:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What the library prints must not pass for an answer.
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read_until_parent_ends, args=(requests,), daemon=True).start()
    server = _load(model_path, context_tokens, threads)
    print("{}", file=answers, flush=True)
    while True:
        answer = server.handle_chat_completions(json.loads(requests.get()))
        print(json.dumps(answer), file=answers, flush=True)


def _read_until_parent_ends(requests: queue.SimpleQueue[bytes]) -> NoReturn:
    for line in os.fdopen(os.dup(0), "rb"):
        requests.put(line)
    os._exit(0)


def _load(model_path: str, context_tokens: int, threads: int) -> Any:
    import xllamacpp  # type: ignore[import-untyped]

    params = xllamacpp.CommonParams()
    params.model.path = model_path
    params.n_ctx = context_tokens
    params.n_parallel = 1
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
    params.cpuparams.poll = params.cpuparams_batch.poll = 0
    params.flash_attn_type = xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_ENABLED
    params.cache_ram_mib = 2048  # Earlier prompts, kept for the calls that start as they did.
    params.verbosity = 1
    params.n_threads_http = 1
    params.warmup = params.fit_params = params.ui = params.ctx_shift = False
    # The library always listens. A socket file, deleted at once, leaves nothing to connect to.
    params.hostnames = ["llama.sock"]
    with tempfile.TemporaryDirectory(prefix="ksi-") as folder, chdir(folder):
        return xllamacpp.Server(params)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
