"""Ranks texts by meaning, with sqlite-vec and a small embedding model on the CPU."""

import threading
from collections.abc import Iterable
from functools import cache, lru_cache

import apsw
import numpy as np
import onnxruntime
import sqlite_vec
from huggingface_hub import hf_hub_download
from tokenizers import CompiledTokenizer, Tokenizer

from ksi.errors import ProviderConfigError
from ksi.text import describe, well_formed

MODEL = "Xenova/all-MiniLM-L6-v2"

_WINDOW_TOKENS, _MAX_WINDOWS, _MAX_CHARS = 254, 4, 8_000
_CACHED_TEXTS = 20_000
# Every text is somewhat near every other. Beyond this cosine distance it is no match.
_MAX_DISTANCE = 0.85


class Embedder:
    """Embeds each text once, however many indexes of a run hold it."""

    def __init__(self) -> None:
        self._tokenizer, self._session = _load_model()
        self._cached = lru_cache(_CACHED_TEXTS)(self._embed)

    def __call__(self, text: str) -> bytes:
        return self._cached(well_formed(text[:_MAX_CHARS]))

    def _embed(self, text: str) -> bytes:
        # One window at a time: in a batch, a vector would depend on its neighbours.
        start, *tokens, end = self._tokenizer.encode(text, padding=None, truncation=None).ids
        states = []
        for offset in range(0, len(tokens) or 1, _WINDOW_TOKENS)[:_MAX_WINDOWS]:
            window = tokens[offset : offset + _WINDOW_TOKENS]
            ids = np.array([[start, *window, end]], dtype=np.int64)
            inputs = {
                "input_ids": ids,
                "attention_mask": np.ones_like(ids),
                "token_type_ids": np.zeros_like(ids),
            }
            states.append(self._session.run(None, inputs)[0][0])
        return bytes(np.concatenate(states).mean(axis=0).astype(np.float32).tobytes())


class VectorIndex:
    def __init__(self, texts: Iterable[str], embed: Embedder) -> None:
        self._embed = embed
        self._lock = threading.Lock()
        # Many builds of Python's own sqlite3 cannot load extensions.
        self._connection = apsw.Connection(":memory:")
        self._connection.enable_load_extension(True)
        self._connection.load_extension(sqlite_vec.loadable_path())
        self._connection.execute("CREATE TABLE texts (position INTEGER PRIMARY KEY, vector BLOB)")
        rows = [(position, embed(text)) for position, text in enumerate(texts) if text.strip()]
        self._connection.executemany("INSERT INTO texts VALUES (?, ?)", rows)

    def search(self, query: str, limit: int) -> list[int]:
        if not query.strip():
            return []
        vector = self._embed(query)
        with self._lock:
            rows = self._connection.execute(
                "SELECT position, vec_distance_cosine(vector, ?) AS distance FROM texts "
                "WHERE distance <= ? ORDER BY distance, position LIMIT ?",
                (vector, _MAX_DISTANCE, limit),
            )
            return [position for position, _ in rows]


@cache
def _load_model() -> tuple[CompiledTokenizer, onnxruntime.InferenceSession]:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # The run's workers are the parallelism.
    try:
        tokenizer = Tokenizer.from_file(_fetch("tokenizer.json")).compile()
        session = onnxruntime.InferenceSession(
            _fetch("onnx/model_quantized.onnx"), options, ["CPUExecutionProvider"]
        )
    except Exception as error:  # The errors of these three libraries share no other base.
        raise ProviderConfigError(
            f"--require-vector cannot load {MODEL} from Hugging Face: {describe(error)}"
        ) from error
    return tokenizer, session


def _fetch(name: str) -> str:
    try:
        return hf_hub_download(MODEL, name, local_files_only=True)
    except FileNotFoundError:
        return hf_hub_download(MODEL, name)
