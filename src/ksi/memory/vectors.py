"""Ranks texts by meaning, with a small embedding model on the CPU."""

from collections.abc import Iterable, Sequence
from functools import cache, lru_cache

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import CompiledTokenizer, Tokenizer

from ksi.errors import ProviderConfigError
from ksi.text import describe, well_formed

MODEL = "Xenova/all-MiniLM-L6-v2"

_WINDOW_TOKENS, _MAX_WINDOWS, _MAX_CHARS = 254, 4, 8_000
_CACHED_TEXTS = 20_000
# Every text is somewhat near every other. Below this cosine it is no match.
_LEAST_SIMILARITY = 0.15

Vector = NDArray[np.float32]


class Embedder:
    """Embeds each text once, however many indexes of a run hold it."""

    def __init__(self) -> None:
        self._tokenizer, self._session = _load_model()
        self._cached = lru_cache(_CACHED_TEXTS)(self._embed)

    def __call__(self, text: str) -> Vector:
        return self._cached(well_formed(text[:_MAX_CHARS]))

    def signs(self, text: str) -> bytes:
        """One bit for each number of the text's vector, which keeps most of its direction."""
        return np.packbits(self(text) > 0).tobytes()

    def _embed(self, text: str) -> Vector:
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
        return _direction(np.concatenate(states))


class VectorIndex:
    """A document of several texts stands at their centre."""

    def __init__(self, documents: Iterable[Sequence[str | bytes]], embed: Embedder) -> None:
        self._embed = embed
        self._positions: list[int] = []
        centres = []
        for position, parts in enumerate(documents):
            texts = [embed(part) for part in parts if isinstance(part, str) and part.strip()]
            if vectors := texts + [_from_signs(part) for part in parts if isinstance(part, bytes)]:
                self._positions.append(position)
                centres.append(_direction(np.array(vectors)))
        self._centres = np.array(centres)

    def search(self, query: str, limit: int) -> list[int]:
        if not (query.strip() and self._positions):
            return []
        similarity = self._centres @ self._embed(query)
        best = np.argsort(-similarity, kind="stable")[:limit]
        return [self._positions[row] for row in best if similarity[row] >= _LEAST_SIMILARITY]


def _from_signs(signs: bytes) -> Vector:
    bits = np.unpackbits(np.frombuffer(signs, dtype=np.uint8)).astype(np.float32)
    return _direction(np.array([bits - 0.5]))


def _direction(rows: Vector) -> Vector:
    """The mean of the rows, scaled to a length of 1."""
    mean = rows.mean(axis=0)
    return np.asarray(mean / np.linalg.norm(mean), dtype=np.float32)


@cache
def shared_embedder() -> Embedder:
    return Embedder()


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
