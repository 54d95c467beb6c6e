"""Writes a SmolLM checkpoint as an 8-bit GGUF file, without torch."""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from outlast.models.local.weights import Unusable

_Q8_BLOCK = 32


def check_convertible(folder: Path) -> None:
    """Other architectures and tokenizers would convert without complaint, and then babble."""
    config, tokenizer = _read(folder, "config.json"), _read(folder, "tokenizer.json")
    splitters = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    if (
        config.get("model_type") != "llama"
        or any(config.get(k) for k in ("rope_scaling", "attention_bias", "quantization_config"))
        or [splitter["type"] for splitter in splitters] != ["Digits", "ByteLevel"]
    ):
        raise Unusable(
            "it has no GGUF file, and only SmolLM and SmolLM2 are converted from safetensors. "
            "Name a GGUF file or repository of this model."
        )


def convert(folder: Path, target: Path) -> None:
    check_convertible(folder)
    shards = sorted(folder.glob("*.safetensors"))
    if not shards:
        raise Unusable("it has neither a GGUF file nor safetensors weights.")
    config = _read(folder, "config.json")
    writer = gguf.GGUFWriter(target, "llama")
    _add_shape(writer, config)
    _add_tokenizer(writer, folder, config)
    for shard in shards:
        _add_tensors(writer, shard, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _read(folder: Path, name: str) -> Any:
    path = folder / name
    return json.loads(path.read_bytes()) if path.exists() else {}


def _add_shape(writer: Any, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])


def _add_tokenizer(writer: Any, folder: Path, config: dict[str, Any]) -> None:
    tokenizer = _read(folder, "tokenizer.json")
    added = tokenizer["added_tokens"]
    tokens = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    tokens |= {token["id"]: token["content"] for token in added}
    special = {token["id"] for token in added if token["special"]}
    numbers = range(config["vocab_size"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokens.get(number, f"[PAD{number}]") for number in numbers])
    writer.add_token_types(
        [gguf.TokenType.CONTROL if n in special else gguf.TokenType.NORMAL for n in numbers]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def _add_tensors(writer: Any, shard: Path, config: dict[str, Any]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in gguf.utility.SafetensorsLocal(shard).tensors.items():
        values = _floats(tensor)
        if count := heads.get(name.split(".")[-2]):
            # Hugging Face stores each head's rotary halves apart; llama.cpp interleaves them.
            halves = values.reshape(count, 2, -1, values.shape[-1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        new_name = names.get_name(name, try_suffixes=(".weight",))
        if values.ndim == 2 and values.shape[-1] % _Q8_BLOCK == 0:
            q8 = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(new_name, gguf.quantize(values, q8), raw_dtype=q8)
        else:
            writer.add_tensor(new_name, values)


def _floats(tensor: Any) -> Any:
    raw = tensor.mmap_bytes()
    if tensor.dtype == "BF16":  # the upper half of a float32; numpy has no such type
        values = (raw.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    else:
        values = raw.view({"F16": np.float16, "F32": np.float32}[tensor.dtype]).astype(np.float32)
    return values.reshape(tensor.shape)
