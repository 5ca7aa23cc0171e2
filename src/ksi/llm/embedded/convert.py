"""Writes a SmolLM2 or SmolLM3 checkpoint as a GGUF file, the format that llama.cpp loads."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from ksi.errors import ProviderConfigError

Q8_0 = gguf.GGMLQuantizationType.Q8_0
_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_ARCHITECTURES = {"LlamaForCausalLM": "llama", "SmolLM3ForCausalLM": "smollm3"}
# llama.cpp's name for each architecture's way of splitting text, and that way's steps.
_PRE_TOKENIZERS = {
    "llama": ("smollm", ["Digits", "ByteLevel"]),
    "smollm3": ("smaug-bpe", ["Split", "ByteLevel"]),
}
_USE_GGUF = "Give the path of a .gguf file of this model instead"


def read_config(folder: Path) -> dict[str, Any]:
    """The checkpoint's configuration, if it is of a kind that can be converted."""
    config = _read_json(folder / "config.json")
    if config.get("architectures") not in [[name] for name in _ARCHITECTURES]:
        raise ProviderConfigError(
            f"cannot convert the architecture {config.get('architectures')}: "
            f"only those of SmolLM2 and SmolLM3. {_USE_GGUF}"
        )
    for feature in ("rope_scaling", "attention_bias", "mlp_bias"):
        if config.get(feature):
            raise ProviderConfigError(f"cannot convert a model that has {feature}. {_USE_GGUF}")
    return config


def convert(folder: Path, target: Path, check: Callable[[], None], bits: int = 8) -> None:
    """Convert the checkpoint in `folder`, with 4 or 8 bits for a weight.

    `check` runs between tensors, and may raise to stop.
    """
    config = read_config(folder)
    writer = gguf.GGUFWriter(target, _ARCHITECTURES[config["architectures"][0]])
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_Q{bits}_0"])
    try:
        _add_shape(writer, config)
        _add_tokenizer(writer, folder, config)
        _add_weights(writer, folder, config, check, gguf.GGMLQuantizationType[f"Q{bits}_0"])
    except (LookupError, ValueError, TypeError) as error:
        if isinstance(error, ProviderConfigError):
            raise
        raise ProviderConfigError(f"the checkpoint in {folder} is damaged: {error!r}") from error
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ProviderConfigError(f"cannot read {path}: {error}") from error


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base((config.get("rope_parameters") or config)["rope_theta"])


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    tokenizer = _read_json(folder / "tokenizer.json")
    steps = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    pre_tokenizer, known_steps = _PRE_TOKENIZERS[writer.arch]
    if [step["type"] for step in steps] != known_steps:
        raise ProviderConfigError(f"cannot convert a tokenizer other than SmolLM's. {_USE_GGUF}")
    tokens = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    kinds = dict.fromkeys(tokens, gguf.TokenType.NORMAL)
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType["CONTROL" if added["special"] else "USER_DEFINED"]
    numbers = range(config["vocab_size"])
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list([tokens.get(number, f"[PAD{number}]") for number in numbers])
    writer.add_token_types([kinds.get(number, gguf.TokenType.UNUSED) for number in numbers])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    if config.get("bos_token_id") is not None:
        writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(_chat_template(folder))


def _chat_template(folder: Path) -> str:
    separate = folder / "chat_template.jinja"
    if separate.is_file():
        return separate.read_text(encoding="utf-8")
    template = _read_json(folder / "tokenizer_config.json").get("chat_template")
    if not isinstance(template, str):
        raise ProviderConfigError(f"{folder} has no chat template: use an Instruct model")
    return template


def _add_weights(
    writer: gguf.GGUFWriter,
    folder: Path,
    config: dict[str, Any],
    check: Callable[[], None],
    precision: gguf.GGMLQuantizationType,
) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    files = sorted(folder.glob("*.safetensors"))
    if not files:
        raise ProviderConfigError(f"{folder} has no .safetensors file")
    for name, weights in (tensor for file in files for tensor in _tensors(file)):
        check()
        renamed = names.get_name(name, try_suffixes=(".weight",))
        if renamed is None:
            raise ProviderConfigError(f"cannot convert the tensor {name}. {_USE_GGUF}")
        if name.endswith("q_proj.weight"):
            weights = _interleave(weights, config["num_attention_heads"])
        elif name.endswith("k_proj.weight"):
            weights = _interleave(weights, config["num_key_value_heads"])
        if weights.ndim == 2 and weights.shape[1] % gguf.GGML_QUANT_SIZES[Q8_0][0] == 0:
            # The vocabulary's matrix loses the most from rounding.
            stored = Q8_0 if config["vocab_size"] in weights.shape else precision
            writer.add_tensor(renamed, gguf.quantize(weights, stored), raw_dtype=stored)
        else:
            writer.add_tensor(renamed, weights)


def _tensors(file: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """Read a safetensors file. Its own library cannot give bfloat16 to numpy."""
    content = np.memmap(file, mode="r")
    data_start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    header = json.loads(content[8:data_start].tobytes())
    header.pop("__metadata__", None)
    for name, entry in header.items():
        start, end = (data_start + offset for offset in entry["data_offsets"])
        values = np.frombuffer(content[start:end], _STORED_AS[entry["dtype"]])
        if entry["dtype"] == "BF16":
            values = (values.astype(np.uint32) << 16).view(np.float32)
        yield name, values.astype(np.float32, copy=False).reshape(entry["shape"])


def _interleave(weights: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Transformers rotates the two halves of a head, and llama.cpp rotates neighbouring rows."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
