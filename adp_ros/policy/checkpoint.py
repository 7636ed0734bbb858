"""Open a checkpoint in the public OpenVLA-OFT layout, and refuse by name what we cannot run."""

import hashlib
import json
import os
import pickle
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from adp_ros.errors import AdpError
from adp_ros.files import checkpoint_folder

# These two are files of their own. Their names prefix their tensors' names here.
HEAD = "action_head"
PROPRIO = "proprio_projector"
# No Python files, which we never run, and no LoRA adapter, which the shards already contain.
HUB_FILES = ["*.json", "model*.safetensors", "*_checkpoint.pt", "action_space.yaml"]
# What a fine-tuned checkpoint inherits, so that the official code can load it too.
BASE_FILES = ["*.json", "*_prismatic.py", "tokenizer.model"]
INDEX = "model.safetensors.index.json"
UNFINISHED = "unfinished"  # what `adp train` needs to resume; gone once the run has ended
END_BYTES = 1 << 20  # read from each end of a file, for its fingerprint
REFETCH = "Copy or download the checkpoint again."


def locate(name: str | Path, more_files: Sequence[str] = ()) -> Path:
    """The folder for a path or a Hugging Face Hub name."""
    folder = checkpoint_folder(name)
    if folder:
        return folder
    import huggingface_hub  # slow to import, and a folder does not need it

    try:
        return Path(huggingface_hub.snapshot_download(str(name), allow_patterns=[*HUB_FILES, *more_files]))
    except (OSError, ValueError) as error:
        raise AdpError(f"'{name}' is not a folder, and the Hub did not deliver it: {error}") from error


class Checkpoint:
    """A folder's documents and tensors. Shard tensors are read only when asked for."""

    def __init__(self, folder: Path, needs_head: bool = True) -> None:
        self.folder = folder
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.tensors: dict[str, Callable[[], Tensor]] = {}
        if (folder / UNFINISHED).is_dir() and not (folder / "config.json").is_file():
            raise AdpError(
                f"The training in {folder} has not finished. The same `adp train` command resumes it, "
                "and each step_* folder in there is a checkpoint."
            )
        if not _matching_files(folder, ["config.json", "model*", "lora_adapter"]):
            raise AdpError(
                f"{folder} is no checkpoint: it has neither config.json nor weights. "
                "Give the folder that holds them. From a data set, `adp train` makes one."
            )
        if self._part_files("vision_backbone"):
            raise AdpError(f"{folder} was trained with FiLM, which is not supported. Train with use_film off.")
        if self._part_files("noisy_action_projector"):
            raise self._diffusion()
        self._open_shards()
        has_head = self._open_part(HEAD)
        if needs_head and not has_head:
            raise AdpError(
                f"{folder} has no {HEAD}--*_checkpoint.pt. Either that file is missing, or the model predicts "
                "discrete action tokens, which is not supported. Use a checkpoint with OFT's L1 regression head."
            )
        if any(".noise_predictor." in name for name in self.shapes):
            raise self._diffusion()
        self._open_part(PROPRIO)

    def path(self, name: str) -> Path:
        if not (self.folder / name).is_file():
            raise AdpError(f"{self.folder / name} is missing. {REFETCH}")
        return self.folder / name

    def document(self, name: str) -> dict[str, Any]:
        content = self.path(name).read_bytes()
        try:
            return dict(json.loads(content))
        except (ValueError, TypeError) as error:
            raise self.damaged(name, error) from error

    def fingerprint(self) -> str:
        """Tells checkpoints apart without reading 15 GB: a hash of each file's size and its two ends."""
        digest = hashlib.sha256()
        for path in _matching_files(self.folder, HUB_FILES):
            if not path.is_file():
                continue
            with path.open("rb") as file:
                digest.update(file.read(END_BYTES))
                size = file.seek(0, os.SEEK_END)
                file.seek(max(size - END_BYTES, 0))
                digest.update(file.read() + str(size).encode())
        return digest.hexdigest()[:16]

    def damaged(self, name: str, error: Exception) -> AdpError:
        return AdpError(f"{self.folder / name} is truncated or damaged ({error!r}). {REFETCH}")

    def _diffusion(self) -> AdpError:
        return AdpError(f"{self.folder} has a diffusion head, which is not supported. Use OFT's L1 regression head.")

    def _open_shards(self) -> None:
        if (self.folder / "lora_adapter").is_dir() and not any(self.folder.glob("model*")):
            raise AdpError(
                f"{self.folder} holds a LoRA adapter but no merged weights. "
                "Merge it first, with OFT's merge_lora_weights_and_save.py."
            )
        if (self.folder / "model.safetensors").is_file() and not (self.folder / INDEX).is_file():
            files = {"model.safetensors"}
        else:
            files = set(self.document(INDEX).get("weight_map", {}).values())
        for file in sorted(files):
            path = self.path(file)
            try:
                with safe_open(path, "pt") as shard:
                    shapes = {name: tuple(shard.get_slice(name).get_shape()) for name in shard.keys()}  # noqa: SIM118
            except (SafetensorError, OSError) as error:
                raise self.damaged(file, error) from error
            repeated = shapes.keys() & self.shapes.keys()
            if repeated:
                raise AdpError(f"{path} repeats {min(repeated)} from another shard. {REFETCH}")
            self.shapes |= shapes
            self.tensors |= {name: partial(_read_tensor, path, name) for name in shapes}

    def _part_files(self, part: str) -> list[Path]:
        return sorted(self.folder.glob(f"{part}--*_checkpoint.pt"))

    def _open_part(self, part: str) -> bool:
        files = self._part_files(part)
        if not files:
            return False
        names = sorted({file.name for file in files + self._part_files(HEAD)})
        steps = {name.partition("--")[2] for name in names}
        if len(steps) > 1:
            raise AdpError(
                f"{self.folder} mixes training steps: {', '.join(names)}. "
                "Keep only the files that were saved with the shards."
            )
        try:
            state = torch.load(files[0], map_location="cpu", weights_only=True, mmap=True)
        except pickle.UnpicklingError as error:
            raise AdpError(f"{files[0]} holds more than tensors, and unpickling it is unsafe. {REFETCH}") from error
        except (RuntimeError, OSError, EOFError) as error:
            raise self.damaged(files[0].name, error) from error
        for key, tensor in state.items():
            name = f"{part}.{key.removeprefix('module.')}"
            self.shapes[name] = tuple(tensor.shape)
            self.tensors[name] = tensor.detach
        return True


def _matching_files(folder: Path, patterns: Sequence[str]) -> list[Path]:
    paths: set[Path] = set()
    for pattern in patterns:
        paths.update(folder.glob(pattern))
    return sorted(paths)


def _read_tensor(path: Path, name: str) -> Tensor:
    # A shard left open would keep every page that was read from it counted against our memory.
    with safe_open(path, "pt") as shard:
        tensor: Tensor = shard.get_tensor(name)
    return tensor
