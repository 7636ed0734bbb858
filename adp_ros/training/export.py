"""Write a model in the public OFT layout, so that the ordinary loader runs it."""

import math
import shutil
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import yaml
from safetensors.torch import save_file
from torch import Tensor

from adp_ros.control import action_space
from adp_ros.policy import statistics
from adp_ros.policy.checkpoint import BASE_FILES, HEAD, INDEX, PROPRIO, Checkpoint
from adp_ros.policy.model import Model
from adp_ros.policy.text import Text
from adp_ros.policy.weights import FORMAT, stored_tensors
from adp_ros.training.folder import REPORT, write_json

SHARD_VALUES = 10**9  # one shard is in memory at a time: 2 GB in bfloat16


def write_checkpoint(
    folder: Path, model: Model, text: Text, stats: dict[str, Any], space: action_space.ActionSpace
) -> None:
    """`stats` maps a data set's name to its statistics."""
    shape = model.shape
    tensors = stored_tensors(model)
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    _write_weights(folder, shapes, lambda name: tensors[name])
    _write_meaning(folder, stats, space)
    text.tokenizer.save(str(folder / "tokenizer.json"))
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
    config = {
        "model_type": "openvla",
        "image_sizes": [shape.image_size] * 2,
        "text_config": llama,
        "adp": {"format": FORMAT, "tower_heads": [tower.heads for tower in shape.towers]},
    }
    write_json(folder / "config.json", config)
    preprocessor_config = {
        "image_resize_strategy": "resize-naive",
        "tvf_normalize_params": [{"mean": tower.mean, "std": tower.std} for tower in shape.towers],
    }
    write_json(folder / "preprocessor_config.json", preprocessor_config)


def write_changed(
    folder: Path,
    base: Checkpoint,
    change: Callable[[str, Tensor], Tensor],
    stats: dict[str, Any],
    space: action_space.ActionSpace,
) -> None:
    """The base with each tensor changed. Tensors and files that only the official code reads come along."""
    _write_weights(folder, base.shapes, lambda name: change(name, base.tensors[name]()))
    _write_meaning(folder, stats, space)
    for pattern in BASE_FILES:
        for path in base.folder.glob(pattern):
            if path.name not in (INDEX, statistics.FILE, REPORT):
                shutil.copyfile(path, folder / path.name)


def _write_weights(folder: Path, shapes: Mapping[str, Sequence[int]], read: Callable[[str], Tensor]) -> None:
    """The head and the proprio projector get a file each, and the rest goes into shards."""

    def load(names: list[str], prefix: str = "") -> dict[str, Tensor]:
        return {name.removeprefix(prefix): read(name).detach().to("cpu", copy=True).contiguous() for name in names}

    folder.mkdir(parents=True, exist_ok=True)
    for part in (HEAD, PROPRIO):
        names = [name for name in shapes if name.startswith(f"{part}.")]
        if names:
            torch.save(load(names, f"{part}."), folder / f"{part}--latest_checkpoint.pt")

    shards = _split_into_shards(shapes)
    if len(shards) == 1:
        write_tensors(folder / "model.safetensors", load(shards[0]))
        return
    weight_map: dict[str, str] = {}
    total_bytes = 0
    for number, names in enumerate(shards, start=1):
        file = f"model-{number:05d}-of-{len(shards):05d}.safetensors"
        total_bytes += write_tensors(folder / file, load(names))
        weight_map |= dict.fromkeys(names, file)
    write_json(folder / INDEX, {"metadata": {"total_size": total_bytes}, "weight_map": weight_map})


def _split_into_shards(shapes: Mapping[str, Sequence[int]]) -> list[list[str]]:
    shards = defaultdict(list)
    values = 0
    for name, shape in shapes.items():
        if not name.startswith((HEAD, PROPRIO)):
            shards[values // SHARD_VALUES].append(name)
            values += math.prod(shape)
    return list(shards.values())


def _write_meaning(folder: Path, stats: dict[str, Any], space: action_space.ActionSpace) -> None:
    """The two files that say what the model's numbers mean."""
    write_json(folder / statistics.FILE, stats)
    fields = space.model_dump(mode="json", exclude_defaults=True)
    fields |= space.model_dump(include=action_space.RECIPE)  # stated, so that no other action space can change them
    text = yaml.safe_dump(fields, sort_keys=False, allow_unicode=True)
    (folder / action_space.FILE).write_text(text, encoding="utf-8")


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> int:
    """Returns the tensors' bytes."""
    path.touch()
    mode = path.stat().st_mode  # safetensors would leave the file readable by its owner alone
    save_file(tensors, path, {"format": "pt"})
    path.chmod(mode)
    return sum(tensor.nbytes for tensor in tensors.values())
