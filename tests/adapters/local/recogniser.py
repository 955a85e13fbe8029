"""A real recogniser for tests: `openai/whisper-tiny`, converted once to CTranslate2's format, without torch."""

import difflib
import json
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
from ctranslate2.specs import WhisperSpec
from filelock import FileLock
from huggingface_hub import hf_hub_download
from platformdirs import user_cache_path

SOURCE = "openai/whisper-tiny"


def whisper_tiny():
    """The folder of the converted model."""
    folder = user_cache_path("orchestral-tests", ensure_exists=True) / "whisper-tiny-int8-v1"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            draft = Path(tempfile.mkdtemp(dir=folder.parent))
            _convert(draft)
            draft.rename(folder)
    return folder


def share_heard(script, heard):
    """The share of the script's words that were heard, in order."""
    said, got = (re.findall(r"[a-z0-9']+", text.lower()) for text in (script, heard))
    matches = difflib.SequenceMatcher(None, said, got, autojunk=False).get_matching_blocks()
    return sum(match.size for match in matches) / len(said)


def _convert(folder):
    config, generation, tokenizer = (
        json.loads(Path(hf_hub_download(SOURCE, f"{name}.json")).read_bytes())
        for name in ("config", "generation_config", "tokenizer")
    )
    weights = _Weights(Path(hf_hub_download(SOURCE, "model.safetensors")).read_bytes())
    spec = WhisperSpec(
        *(config[f"{side}_{n}"] for side in ("encoder", "decoder") for n in ("layers", "attention_heads"))
    )

    weights.dense(spec.encoder.conv1, "encoder.conv1")
    weights.dense(spec.encoder.conv2, "encoder.conv2")
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = weights["decoder.embed_tokens.weight"]
    for side, stack in (("encoder", spec.encoder), ("decoder", spec.decoder)):
        stack.position_encodings.encodings = weights[f"{side}.embed_positions.weight"]
        weights.norm(stack.layer_norm, f"{side}.layer_norm")
        for index, layer in enumerate(stack.layer):
            at = f"{side}.layers.{index}"
            weights.attention(layer.self_attention, f"{at}.self_attn", fused=["qkv"])
            if side == "decoder":
                weights.attention(layer.attention, f"{at}.encoder_attn", fused=["q", "kv"])
            weights.dense(layer.ffn.linear_0, f"{at}.fc1")
            weights.dense(layer.ffn.linear_1, f"{at}.fc2")
            weights.norm(layer.ffn.layer_norm, f"{at}.final_layer_norm")

    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    spec.register_vocabulary(tokens + [f"<|{n * 0.02:.2f}|>" for n in range(config["vocab_size"] - len(tokens))])
    spec.config.suppress_ids = generation["suppress_tokens"]
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    spec.config.lang_ids = sorted(generation["lang_to_id"].values())
    spec.config.alignment_heads = generation["alignment_heads"]
    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(folder))
    shutil.copy(hf_hub_download(SOURCE, "tokenizer.json"), folder)


class _Weights:
    """The float32 tensors of a safetensors file."""

    def __init__(self, data):
        size = int.from_bytes(data[:8], "little")
        self._index, self._data = json.loads(data[8 : 8 + size]), memoryview(data)[8 + size :]

    def __getitem__(self, name):
        entry = self._index[f"model.{name}"]
        assert entry["dtype"] == "F32"
        return np.frombuffer(self._data[slice(*entry["data_offsets"])], np.float32).reshape(entry["shape"]).copy()

    def dense(self, spec, *names):
        weights = [self[f"{name}.weight"] for name in names]
        biases = [
            np.zeros(len(weight), np.float32) if name.endswith("k_proj") else self[f"{name}.bias"]
            for name, weight in zip(names, weights, strict=True)
        ]
        spec.weight, spec.bias = np.concatenate(weights), np.concatenate(biases)

    def norm(self, spec, name):
        spec.gamma, spec.beta = self[f"{name}.weight"], self[f"{name}.bias"]

    def attention(self, spec, name, fused):
        for linear, parts in zip(spec.linear, [*fused, ["out"]], strict=True):
            self.dense(linear, *(f"{name}.{part}_proj" for part in parts))
        self.norm(spec.layer_norm, f"{name}_layer_norm")
