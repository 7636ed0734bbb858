"""Write a model in the public OFT layout, so that the ordinary loader runs it."""

import json
from pathlib import Path
from typing import Any

import torch
import yaml
from safetensors.torch import save

from adp_ros.control import action_space
from adp_ros.policy import statistics
from adp_ros.policy.layout import HEAD, PROPRIO, stored_tensors
from adp_ros.policy.model import Model
from adp_ros.policy.text import Text
from adp_ros.policy.weights import FORMAT


def write_checkpoint(
    folder: Path, model: Model, text: Text, stats: dict[str, Any], space: action_space.ActionSpace
) -> None:
    """`stats` maps a data set's name to its statistics."""
    shape = model.shape
    tensors = {name: tensor.clone() for name, tensor in stored_tensors(model).items()}
    folder.mkdir(parents=True, exist_ok=True)
    for part in (HEAD, PROPRIO):
        if state := {n.removeprefix(f"{part}."): tensors.pop(n) for n in list(tensors) if n.startswith(f"{part}.")}:
            torch.save(state, folder / f"{part}--latest_checkpoint.pt")
    (folder / "model.safetensors").write_bytes(save(tensors, {"format": "pt"}))
    text.tokenizer.save(str(folder / "tokenizer.json"))
    (folder / action_space.FILE).write_text(
        yaml.safe_dump(space.model_dump(mode="json", exclude_defaults=True), sort_keys=False), encoding="utf-8"
    )
    llama = {
        "model_type": "llama",
        "hidden_size": shape.width,
        "intermediate_size": shape.mlp_width,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "vocab_size": shape.vocabulary,
        "rms_norm_eps": shape.norm_eps,
        "rope_theta": shape.rope_theta,
        "bos_token_id": text.bos_id,
        "eos_token_id": text.stop_id,
    }
    documents = {
        "config.json": {
            "model_type": "openvla",
            "image_sizes": [shape.image_size] * 2,
            "text_config": llama,
            "adp": {"format": FORMAT, "tower_heads": [tower.heads for tower in shape.towers]},
        },
        "preprocessor_config.json": {
            "image_resize_strategy": "resize-naive",
            "tvf_normalize_params": [{"mean": tower.mean, "std": tower.std} for tower in shape.towers],
        },
        statistics.FILE: stats,
    }
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")
