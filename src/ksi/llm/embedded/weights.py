"""Finds a model's GGUF file, downloading and converting it the first time."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

from ksi.config.machine import cache_folder
from ksi.errors import ProviderConfigError, ProviderUnavailable, RunStopped
from ksi.text import describe, digest

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_HUB_FILES = ["model*.safetensors", "tokenizer*.json", "chat_template.jinja"]
# A key that ends so, the tag of a 32-bit number, and the number.
_CONTEXT_LENGTH = re.compile(rb"\.context_length\x04\0\0\0(....)", re.DOTALL)


class Weights:
    """The weights that a name stands for. `path` is their GGUF file, which may not exist yet."""

    def __init__(self, name: str) -> None:
        self.name = name
        local = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111 (Path's raises on ~typo)
        self._folder = local if name and local.is_dir() else None
        self.is_smollm3 = "smollm3" in name.lower()
        self.may_think = self.is_smollm3 or name.lower().endswith(".gguf")
        # Four bits make the larger model about twice as fast, and would ruin the smaller ones.
        self._bits = 4 if self.is_smollm3 else 8
        ending = f"q{self._bits}_0.gguf"
        if self._folder:
            self.path = cache_folder() / f"{local.name}-{_fingerprint(local)}.{ending}"
        elif name.lower().endswith(".gguf"):
            _check_gguf(local)
            self.path = local
        elif _HUB_NAME.fullmatch(name):
            self.path = cache_folder() / f"{name.replace('/', '--')}.{ending}"
        else:
            raise ProviderConfigError(
                f"the embedded model {name!r} is not a .gguf file, a folder or a Hugging Face "
                "name such as HuggingFaceTB/SmolLM2-360M-Instruct"
            )

    def trained_context(self) -> int | None:
        """The context that the model was trained with, if that is known without a download."""
        if self._folder:
            from ksi.llm.embedded.convert import read_config

            return read_config(self._folder).get("max_position_embeddings")
        if not self.path.is_file():
            return None
        # The gguf package would take seconds here, because it parses the whole vocabulary.
        with self.path.open("rb") as file:
            found = _CONTEXT_LENGTH.search(file.read(1 << 20))
        return int.from_bytes(found[1], "little") if found else None

    def fetch(self, check: Callable[[], None]) -> Path:
        """Return `path`, making the file if need be. `check` may raise to stop the work."""
        from filelock import FileLock, Timeout

        if self.path.is_file():
            return self.path
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            lock = FileLock(f"{self.path}.lock")
            while True:
                try:
                    with lock.acquire(timeout=0.2):
                        if not self.path.is_file():
                            self._build(check)
                        return self.path
                except Timeout:
                    check()
        except OSError as error:
            raise ProviderUnavailable(f"cannot prepare {self.name}: {error}") from error

    def _build(self, check: Callable[[], None]) -> None:
        from ksi.llm.embedded.convert import convert

        folder = self._folder or _download(self.name, check)
        print(f"Converting {self.name}, once, to {self.path}", file=sys.stderr)
        partial = self.path.with_suffix(".partial")
        try:
            convert(folder, partial, check, self._bits)
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)


def _fingerprint(folder: Path) -> str:
    files = sorted(file for file in folder.iterdir() if file.is_file())
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return digest(folder.resolve(), stamps)[:16]


def _check_gguf(path: Path) -> None:
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise ProviderConfigError(f"cannot read the model {path}: {error.strerror}") from error
    if magic != b"GGUF":
        raise ProviderConfigError(f"{path} is not a GGUF file")


def _download(name: str, check: Callable[[], None]) -> Path:
    from ksi.llm.embedded.convert import read_config

    # The configuration comes first, so that a model we cannot convert costs no large download.
    read_config(_snapshot(name, ["config.json"], check))
    return _snapshot(name, ["config.json", *_HUB_FILES], check)


def _snapshot(name: str, patterns: list[str], check: Callable[[], None]) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class StoppableBar(tqdm):
        def update(self, n: float | None = 1) -> None:
            check()
            super().update(n)

    try:
        return Path(snapshot_download(name, allow_patterns=patterns, tqdm_class=StoppableBar))
    except RunStopped:
        raise
    except Exception as error:  # The hub's errors and its HTTP client's share no other base.
        raise ProviderUnavailable(
            f"{name} is no folder here, and Hugging Face did not serve it: {describe(error)}"
        ) from error
