import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from ksi.errors import ProviderConfigError
from ksi.llm.embedded import EmbeddedModel

gguf = pytest.importorskip("gguf", reason="the embedded extra is not installed")
np = pytest.importorskip("numpy", reason="the embedded extra is not installed")

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "max_position_embeddings": 2048,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000,
    "vocab_size": 4,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
TOKENIZER = {
    "pre_tokenizer": {"pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]},
    "added_tokens": [{"id": 0, "content": "<|end|>", "special": True}],
    "model": {"vocab": {"a": 1, "b": 2, "ab": 3}, "merges": [["a", "b"]]},
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A checkpoint of one bfloat16 tensor, each of whose rows holds its own number."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    folder = tmp_path / "tiny"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}")
    data = (np.arange(32, dtype="<f4").repeat(32).view("<u4") >> 16).astype("<u2").tobytes()
    entry = {"dtype": "BF16", "shape": [32, 32], "data_offsets": [0, len(data)]}
    header = json.dumps({"model.layers.0.self_attn.q_proj.weight": entry}).encode()
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + data)
    return folder


def test_a_folder_becomes_an_8_bit_file_with_rotary_rows_paired(folder, tmp_path):
    model = EmbeddedModel("tiny")
    assert (model.context_tokens, model.is_cached) == (2048, False)
    assert model.fetch().parent == tmp_path / "cache" / "ksi"
    [tensor] = gguf.GGUFReader(model.fetch()).tensors
    assert (tensor.name, tensor.tensor_type.name) == ("blk.0.attn_q.weight", "Q8_0")
    rows = gguf.dequantize(tensor.data, tensor.tensor_type)[:8, 0]
    assert rows.round().tolist() == [0, 2, 1, 3, 4, 6, 5, 7]


def test_a_changed_folder_is_converted_again(folder):
    EmbeddedModel("tiny").fetch()
    assert EmbeddedModel("tiny").is_cached
    (folder / "chat_template.jinja").write_text("other")
    assert not EmbeddedModel("tiny").is_cached


def test_two_processes_convert_once(folder, capfd):
    fetch = EmbeddedModel(str(folder)).fetch
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        paths = {job.result() for job in [pool.submit(fetch), pool.submit(fetch)]}
    assert len(paths) == 1
    assert capfd.readouterr().err.count("Converting") == 1


def test_another_architecture_is_refused_by_name(folder):
    (folder / "config.json").write_text(json.dumps({"architectures": ["GPT2LMHeadModel"]}))
    with pytest.raises(ProviderConfigError, match="GPT2LMHeadModel"):
        EmbeddedModel("tiny")


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json"])
def test_a_cut_checkpoint_is_refused_and_nothing_is_cached(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-20])
    model = EmbeddedModel("tiny")
    with pytest.raises(ProviderConfigError, match="tiny"):
        model.fetch()
    assert not model.is_cached
